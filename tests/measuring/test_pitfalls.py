"""Mistakes that people have made when timing these engines themselves, where no other test shows that we avoid them."""

import numpy as np
import pytest
import torch

from sparsebench.worker.clocks import now_ms
from support.project import Project

COORDS = np.array([[0, 1, 2, 3], [0, 4, 5, 6]])

TUNED = """
import os
import time

from .reference import Reference


class Tuned(Reference):
    calls = 0

    def tensor(self, coords, feats, level):
        self.calls += 1
        time.sleep(0.5 * (self.calls == 1))
        return super().tensor(coords, feats, level)

    def tune(self, run):
        time.sleep(0.7)
        return True

    def effective_settings(self):
        return {"openmp": os.environ["OMP_NUM_THREADS"]}
"""


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """One run of an engine that tunes itself and a noisy one, on ten points."""
    project = Project(tmp_path_factory.mktemp("pitfalls"))
    project.write("adapters/tuned.py", TUNED)
    project.write("envs/tuned.yaml", {"adapter": "tuned"})
    project.write("ten.xyz", "".join(f"0.{i} 0 0\n" for i in range(10)))
    engines, variables = ["tuned", project.faulty("race", amount=1e-5)], {"OMP_NUM_THREADS": "96"}
    project.printed = project.measure(engines, scan="ten.xyz", threads=2, report=True, env=variables).stdout
    return project


def test_first_calls_and_tuning_stand_apart_threads_are_fixed_and_a_tiny_input_is_called_one(field):
    case = field.cases()["tuned"]
    assert all(process.first_call_ms >= 500 and process.tuning_ms >= 700 for process in case.processes)
    assert case.settings == {"openmp": "2", "threads": 2}
    assert "its times show overheads and little else" in field.printed


def test_an_engines_own_noise_is_measured(field):
    steady, noisy = field.cases().values()
    assert steady.self_rel_l2 == 0 < noisy.self_rel_l2 < noisy.parity.rel_l2_limit
    assert noisy.status == "ok"


def test_the_clock_waits_for_the_gpu(monkeypatch):
    waits = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *device: waits.append(device))
    now_ms(torch.device("cpu"))
    assert not waits
    now_ms(torch.device("cuda"))
    assert len(waits) == 1


def test_a_precision_that_an_engine_lacks_is_unsupported_and_never_run_in_another(project):
    project.measure(["reference", "spconv"], precision="fp16")
    reference, spconv = project.rows()
    assert reference["status"] == "ok" and 1e-5 < float(reference["parity_rel_l2"]) < 1e-2
    assert (spconv["status"], spconv["latency_ms"]) == ("unsupported", "")
    assert "fp16" in spconv["reason"]


def test_a_grid_that_a_layer_shrinks_to_nothing_is_named(project):
    np.savez(project.path / "in.npz", coords=COORDS, feats=np.ones((2, 5)), shape=[8, 9, 9])
    flags = "--input", "in.npz", "--output", "out.npz", "--engine", "spconv"
    assert "to nothing; use smaller voxels" in project.cli("infer", "centerpoint", *flags, code=2).stderr


def test_features_too_large_for_32_bit_offsets_are_refused_before_spconv_sees_them(project):
    wide = {"extends": "layer", "network": {"kernel": 1, "out_channels": 2**16}, "voxels": {"features": 1}}
    project.write("workloads/wide.yaml", wide)
    sites = np.argwhere(np.ones((1, 8, 32, 32)))
    np.savez(project.path / "in.npz", coords=sites, feats=np.ones((len(sites), 1)))
    done = project.cli("infer", "wide", "--input", "in.npz", "--output", "out.npz", "--engine", "spconv", code=1)
    assert "2 GiB or more overflows spconv's 32-bit offsets" in done.stderr
