extends: minkunet18-w32
title: MinkUNet18-W16
network: {width: 0.5}
