extends: minkunet18-w32
title: SPVCNN-W32
backbone: lidar_unets:SPVCNN
