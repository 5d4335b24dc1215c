title: ScanNet, 20 classes
ending: .bin  # as mmdetection3d stores it; the data set's own .ply files name their columns
columns: [x, y, z, r, g, b]
colour: [0, 255]
classes: [
  wall, floor, cabinet, bed, chair, sofa, table, door, window, bookshelf, picture, counter, desk, curtain,
  refrigerator, shower curtain, toilet, sink, bathtub, otherfurniture,
]
# From NYU40's ids, which the data set's own files hold.
label_map: {
  1: 0, 2: 1, 3: 2, 4: 3, 5: 4, 6: 5, 7: 6, 8: 7, 9: 8, 10: 9,
  11: 10, 12: 11, 14: 12, 16: 13, 24: 14, 28: 15, 33: 16, 34: 17, 36: 18, 39: 19,
}
unlabelled: [0, 13, 15, 17, 18, 19, 20, 21, 22, 23, 25, 26, 27, 29, 30, 31, 32, 35, 37, 38, 40]
scene_labels: segment20.npy
