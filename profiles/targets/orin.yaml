extends: cuda
description: A Jetson AGX Orin, Orin NX or Orin Nano, with the engines in JetPack's own Python
device_name: Orin
python: /usr/bin/python3 # there are no wheels for it to build an environment from
precisions: [fp32, fp16]
