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
class_ranges: {
  car: 50, truck: 50, construction_vehicle: 50, bus: 50, trailer: 50,
  motorcycle: 40, bicycle: 40, pedestrian: 40, barrier: 30, traffic_cone: 30,
}
