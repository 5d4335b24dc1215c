title: Oxford RobotCar, as PointNetVLAD's submaps
ending: .bin
columns: [x, y, z]
dtype: float64
query_regions:  # PointNetVLAD's test areas, by northing and easting
  - {centre: [5735712.768124, 620084.402381], half_width: 150}
  - {centre: [5735611.299219, 620540.270327], half_width: 150}
  - {centre: [5735237.358209, 620543.094379], half_width: 150}
  - {centre: [5734749.303802, 619932.693364], half_width: 150}
