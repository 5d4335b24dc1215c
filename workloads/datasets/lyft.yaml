extends: nuscenes
title: Lyft Level 5
ending: .bin
rate_hz: 5
ego_returns: {x: 1.5}
classes: [car, truck, bus, emergency_vehicle, other_vehicle, motorcycle, bicycle, pedestrian, animal]
