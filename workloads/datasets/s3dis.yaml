title: S3DIS
ending: .txt
columns: [x, y, z, r, g, b]
colour: [0, 255]
classes: [ceiling, floor, wall, beam, column, window, door, table, chair, sofa, bookcase, board, clutter]
label_map: {0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 6, 7: 7, 8: 8, 9: 9, 10: 10, 11: 11, 12: 12}
unlabelled: [-1]
scene_labels: segment.npy
