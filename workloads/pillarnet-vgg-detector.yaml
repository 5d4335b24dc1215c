extends: pillarnet18-detector
title: PillarNet-vgg (our reading), points to boxes
network: {blocks: [1, 2, 2, 2], residual: false}
