"""The reference engine with one planted fault."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from sparsebench.worker.geometry import floor

from .reference import Reference


class Faulty(Reference):
    offers = ("voxels",)
    defaults: ClassVar = {"fault": None, "layer": None, "amount": 0.0}

    def convolution(self, layer):
        fault, amount = self.settings["fault"], self.settings["amount"]
        if layer.name != self.settings["layer"]:
            return super().convolution(layer)
        if fault == "mirrored":
            layer = replace(layer, weight=layer.weight.flip(2))
        elif fault == "transposed":
            layer = replace(layer, weight=layer.weight.transpose(0, 1))
        elif fault == "gain":
            layer = replace(layer, weight=layer.weight * amount)
        elif fault == "floor":
            layer = replace(layer, geometry=floor(), weight=layer.weight[:, :, 1:, 1:, 1:])
        convolve, kept = super().convolution(layer), []

        def planted(x, source, target):
            y = convolve(x, source, target)
            if fault == "row":
                y[len(y) // 2] += 3
            elif fault == "race":
                y[0] += amount * torch.rand_like(y[0])
            elif fault == "gradient":  # of one row of the output, or of all
                rows = slice(None) if amount else len(y) // 2
                y.register_hook(lambda dy: dy.index_put((torch.arange(len(dy))[rows],), -dy[rows]))
            elif fault == "nan":
                y[0, 0] = float("nan")
            elif fault == "allocate":
                np.ones(int(amount * 1e6), np.uint8)
            elif fault == "leak":
                kept.append(np.ones(int(amount * 1e6), np.uint8))
            elif fault == "slow":
                time.sleep(amount)
            else:
                self.misbehave(fault)
            return y

        return planted

    def misbehave(self, fault):
        if pid_file := os.environ.get("PID_FILE"):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            Path(pid_file).write_text(f"{os.getpid()} {child.pid}")
        if fault == "segfault":
            ctypes.string_at(0)
        elif fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "hang":
            ctypes.PyDLL(None).sleep(120)  # holds the interpreter's lock, as a stuck kernel would
        elif fault == "out_of_memory":
            np.ones(2**46, np.uint8)
        elif fault == "flood":
            os.write(1, b'{"result": 0}\n' * 100_000)
            os.write(2, b"x" * 5_000_000)
        elif fault == "raise":
            raise RuntimeError("=<b>planted</b>")

    def kernel_map(self, geometry, fine, coarse):
        if self.settings["fault"] == "slow_maps":
            time.sleep(self.settings["amount"])
        return super().kernel_map(geometry, fine, coarse)
