extends: spvcnn-w32
title: SPVCNN-W16
network: {width: 0.5}
