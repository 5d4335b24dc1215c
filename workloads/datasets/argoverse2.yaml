title: Argoverse 2
ending: .bin  # as OpenPCDet stores it; the data set's own .feather files name their columns
columns: [x, y, z, intensity]
intensity: [0, 255]
rate_hz: 10
time_unit: ns
pose_frame: lidar
classes: [
  Regular_vehicle, Pedestrian, Bicyclist, Motorcyclist, Wheeled_rider, Bollard, Construction_cone, Sign,
  Construction_barrel, Stop_sign, Mobile_pedestrian_crossing_sign, Large_vehicle, Bus, Box_truck, Truck,
  Vehicular_trailer, Truck_cab, School_bus, Articulated_bus, Message_board_trailer, Bicycle, Motorcycle,
  Wheeled_device, Wheelchair, Stroller, Dog,
]
