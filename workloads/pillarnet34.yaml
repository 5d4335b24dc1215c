extends: pillarnet18
title: PillarNet-34
network: {blocks: [3, 4, 6, 3]}
