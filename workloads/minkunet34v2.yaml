extends: minkunet34-w32
title: MinkUNet34v2-W32
backbone: lidar_unets:MinkUNetV2
