"""A setting is applied, or refused by name; and what Triton needs is named before its first kernel."""

import importlib.machinery
import json
import subprocess
import sys
import sysconfig
import types

import pytest
import torch

from sparsebench.cache.staging import stage
from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.specs import PLUGIN_PACKAGE
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets.builds import ensure_python
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.triton_needs import check_triton

CUDA = torch.device("cuda")
# spconv's own layers as its CUDA wheel makes them. No kernel runs.
BIND_LAYERS = f"""
import json, torch, spconv.pytorch.conv as conv
from sparsebench.worker.geometry import Layer, subm
from {PLUGIN_PACKAGE}.adapters.spconv import Spconv

conv.CPU_ONLY_BUILD, found = False, []
for algorithm, k in [("MaskImplicitGemm", 3), ("MaskImplicitGemm", 5), ("MaskSplitImplicitGemm", 3)]:
    adapter = Spconv(torch.device("cuda"), "fp16", dict(algorithm=algorithm))
    adapter.unit(Layer("layer", subm(k), torch.ones(8, 8, k, k, k), torch.ones(8), True))
    found.append([adapter.effective_settings(), sorted(adapter.fused)])
print(json.dumps(found))
"""


@pytest.mark.parametrize(
    ("name", "why"), [("fp32_accum", "ignores it"), ("large_kernel_fast_algo", "every timed pass")]
)
def test_spconv_refuses_what_does_nothing_or_tunes_in_timed_passes(name, why):
    with pytest.raises(InputError, match=rf"settings\.{name}: .*{why}"):
        adapter_class("spconv")(CUDA, "fp16", {name: True})


def test_spconv_fuses_nothing_into_split_masks_and_gives_a_large_kernel_no_mask():
    cpu = load_target("cpu")
    command = [ensure_python(load_engine("spconv", cpu), cpu), "-E", "-c", BIND_LAYERS]
    assert json.loads(subprocess.check_output(command, cwd=stage(("adapters", "spconv")))) == [
        [{"algorithm": "MaskImplicitGemm", "allow_tf32": False}, ["bias", "relu"]],
        [{"algorithm": "Native", "allow_tf32": False}, []],
        [{"algorithm": "MaskSplitImplicitGemm", "allow_tf32": False}, []],
    ]


@pytest.mark.parametrize(
    ("device", "precision", "name", "value", "why"),
    [
        ("cpu", "fp32", "algorithm", "SPEED_OPTIMIZED", "no effect on CPU"),
        ("cuda", "tf32", "algorithm", "MEMORY_EFFICIENT", "no tf32"),
        ("cuda", "tf32", "convolution_mode", "DIRECT_GEMM", "no tf32"),
    ],
)
def test_minkowski_refuses_a_setting_that_would_not_be_in_force(device, precision, name, value, why):
    with pytest.raises(Unsupported, match=rf"`{name}: {value}`.* {why}"):
        adapter_class("minkowski")(torch.device(device), precision, {name: value})


@pytest.mark.parametrize(
    ("precision", "settings", "error", "text"),
    [
        ("fp16", {"fp32_accum": "yes"}, InputError, "settings.fp32_accum: 'yes' is not true or false"),
        ("tf32", {"fp32_accum": False}, Unsupported, "only in fp16"),
        ("fp16", {"fp32_accum": False, "algorithm": "Native"}, Unsupported, "none on the Native"),
        ("fp16", {"large_kernel_fast_algo": True, "algorithm": "Native"}, InputError, "no effect beside `algorithm`"),
    ],
)
def test_spconv_triton_refuses_a_setting_that_would_not_be_in_force(precision, settings, error, text):
    with pytest.raises(error, match=text):
        adapter_class("spconv_triton")(CUDA, precision, settings)


@pytest.fixture
def triton(monkeypatch):
    """An installed Triton 3.3, as far as we look at it."""
    module = types.ModuleType("triton")
    module.__spec__, module.__version__ = importlib.machinery.ModuleSpec("triton", None), "3.3.1"
    module.autotune = lambda configs, key: None
    monkeypatch.setitem(sys.modules, "triton", module)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.delenv("CC", raising=False)


def test_spconv_triton_is_unavailable_on_a_triton_that_forgets_its_tuning(triton, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(ImportError, match=r"Triton 3\.3\.1 keeps no tuning on disk.* 3\.4 or newer"):
        adapter_class("spconv_triton")(CUDA, "fp16", {})


def test_what_triton_lacks_is_named_with_the_command_that_mends_it(triton, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    with pytest.raises(ImportError, match=r"no gcc or clang.* apt-get install gcc"):
        check_triton()
    (tmp_path / "clang").touch(0o755)
    with pytest.raises(ImportError, match=r"Python\.h, which is missing.* apt-get install python3\.\d+-dev"):
        check_triton()
    (tmp_path / "Python.h").touch()
    check_triton()
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.raises(ImportError, match="there is no absent-cc"):
        check_triton()
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ImportError, match=r"Triton is not installed .* pip install triton=="):
        check_triton()
