title: Waymo Open Dataset, as mmdetection3d stores it
ending: .bin
columns: [x, y, z, intensity, elongation, unused]  # the sixth differs between releases of the converter
intensity: unbounded
tanh: []  # [intensity] for a network trained with norm_intensity=True
rate_hz: 10
time_unit: us
pose_frame: lidar
classes: [Car, Pedestrian, Cyclist]
