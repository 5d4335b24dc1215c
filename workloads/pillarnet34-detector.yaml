extends: pillarnet34
title: PillarNet-34, points to boxes
backbone: detectors:PillarNet
task: {kind: detection, output: objects}
