extends: centerpoint
title: CenterPoint, points to boxes
backbone: detectors:CenterPoint
task: {kind: detection, output: objects}
