extends: pillarnet18
title: PillarNet-vgg (our reading)
network: {blocks: [1, 2, 2, 2], residual: false}
