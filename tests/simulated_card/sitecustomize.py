"""With this folder on PYTHONPATH, a worker finds a simulated card, and a driver finds an A100 through NVML.

With SIMULATED_CARD_IN set, it is the programs with that word in their command that find the card, and none has NVML.
"""

import os
import sys
from pathlib import Path

others = os.environ.get("SIMULATED_CARD_IN")
if others in sys.orig_argv or any("sparsebench.worker" in word for word in sys.orig_argv):
    if os.environ.get("CUDA_VISIBLE_DEVICES"):  # a station names the card to the workers that are meant for it
        from simulated_card import simulated_card

        card = simulated_card()
        card.__enter__()
elif not others and "-c" not in sys.orig_argv:
    import pynvml

    sys.path.append(str(Path(__file__).parents[1]))
    from support.made_up_devices import Gpu, Nvml

    pynvml.nvmlLib = Nvml([Gpu("GPU-simulated")])
