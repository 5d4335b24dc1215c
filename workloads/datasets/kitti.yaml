title: KITTI
ending: .bin
columns: [x, y, z, intensity]
intensity: [0, 1]
rate_hz: 10
time_unit: s
pose_frame: camera
classes: [Car, Pedestrian, Cyclist]
