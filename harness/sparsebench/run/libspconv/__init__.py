"""A network's sparse backbone as the ONNX that NVIDIA's libspconv reads."""
