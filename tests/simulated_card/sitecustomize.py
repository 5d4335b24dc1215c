"""With this folder on PYTHONPATH, a worker finds a simulated card, and every other process an A100 through NVML."""

import os
import sys
from pathlib import Path

if any("sparsebench.worker" in word for word in sys.orig_argv):
    if os.environ.get("CUDA_VISIBLE_DEVICES"):  # the station names the card to the workers that are meant for it
        from simulated_card import simulated_card

        card = simulated_card()
        card.__enter__()
elif "-c" not in sys.orig_argv:
    import pynvml

    sys.path.append(str(Path(__file__).parents[1]))
    from made_up_devices import Gpu, Nvml

    pynvml.nvmlLib = Nvml([Gpu("GPU-simulated")])
