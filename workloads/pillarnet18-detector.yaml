extends: pillarnet18
title: PillarNet-18, points to boxes
backbone: detectors:PillarNet
task: {kind: detection, output: objects}
