title: nuScenes
ending: .pcd.bin
unmistakable: true
columns: [x, y, z, intensity, ring]
intensity: [0, 255]
rate_hz: 20
time_unit: us
pose_frame: lidar
ego_returns: {x: 1, y: 1, frame: own}
classes: [car, truck, construction_vehicle, bus, trailer, barrier, motorcycle, bicycle, pedestrian, traffic_cone]
