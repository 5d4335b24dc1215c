"""Formula weights for the networks on points. Kernel points are the authors' own, and are stored with each case."""

import math
import zlib

import numpy as np

from golden.golden_weights import make_tensor


def make_state_dict(shapes, kernel_points, seed):
    return {key: kernel_points[key] if key in kernel_points else _tensor(key, shape, seed) for key, shape in shapes}


def _tensor(key, shape, seed):
    if key.endswith("offset_bias"):
        bound = 0.5
    elif key.endswith(".conv.weights"):  # (kernel point, channel), or the stem's (kernel point, 1, in, out)
        bound = 0.6 if len(shape) == 2 else 0.3
    elif key.endswith("down_mlp.0.weight"):  # small, or 34 residual blocks would grow without bound
        bound = math.sqrt(1 / shape[1])
    elif key.endswith("grpnorm.weight"):  # large, so that the gates differ
        bound = 2.0
    elif len(shape) > 1:  # (out, in) or (kernel point, in, out)
        bound = math.sqrt(3.6 / shape[1]) if len(shape) == 2 else math.sqrt(1 / (shape[0] * shape[1]))
    else:
        return make_tensor(key, shape, seed)
    random = np.random.RandomState([zlib.crc32(key.encode()), seed])
    return random.uniform(-bound, bound, shape).astype(np.float32)
