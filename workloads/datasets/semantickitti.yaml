extends: kitti
title: SemanticKITTI
classes: [
  car, bicycle, motorcycle, truck, other-vehicle, person, bicyclist, motorcyclist, road, parking, sidewalk,
  other-ground, building, fence, vegetation, trunk, terrain, pole, traffic-sign,
]
label_map: {
  10: 0, 252: 0, 11: 1, 15: 2, 18: 3, 258: 3, 13: 4, 16: 4, 20: 4, 256: 4, 257: 4, 259: 4,
  30: 5, 254: 5, 31: 6, 253: 6, 32: 7, 255: 7, 40: 8, 60: 8, 44: 9, 48: 10, 49: 11,
  50: 12, 51: 13, 70: 14, 71: 15, 72: 16, 80: 17, 81: 18,
}
unlabelled: [0, 1, 52, 99]  # unlabelled, outlier, other structure, other object
