title: Waymo Open Dataset, as OpenPCDet stores it
ending: .npy
unmistakable: true
columns: [x, y, z, intensity, elongation, no_label_zone]
flags: {no_label_zone: [-1, 1]}
intensity: unbounded  # mostly below 1, and tens of thousands on a retroreflector
tanh: [intensity]
rate_hz: 10
time_unit: us
pose_frame: lidar
ego_returns: {x: 1, y: 1, frame: newest}
classes: [Vehicle, Pedestrian, Cyclist]
