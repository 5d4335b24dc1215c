extends: minkunet18-w32
title: MinkUNet34-W32
network: {blocks: [2, 3, 4, 6, 2, 2, 2, 2]}
