"""The models in tests/lookalikes, run in an engine's worker or in this process."""

import textwrap
from dataclasses import replace

from sparsebench.common.files import load_arrays
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec
from support.models import scattered, spec_of
from support.paths import ROOT

MODELS = ROOT / "tests" / "lookalikes"
ADAPTERS = {"python38": "reference", "my-torchsparse": "torchsparse"}


def model(module, name, written_for=None, folder=MODELS, **options):
    spec = spec_of(folder, module, name, **options)
    return replace(spec, model=replace(spec.model, written_for=written_for))


def one_file(folder, source, written_for=None):
    """Its class or function is `Net`."""
    (folder / "net.py").write_text(textwrap.dedent(source).lstrip())
    return model("net", "Net", written_for, folder)


def around_zero(shape=(18, 18, 18), sites=900, samples=2):
    """With negative coordinates, and no grid."""
    frame = scattered(shape, sites)
    frame.coords[:, 1:] -= frame.shape.astype("int32") // 2
    kept = frame.coords[:, 0] < samples
    return replace(frame, coords=frame.coords[kept], feats=frame.feats[kept], shape=None)


def inferred(workers, engine, spec, frame, folder, as_written=False):
    frame.save(folder / "frame.npz")
    with workers.of(engine) as worker:
        worker.ask.start(EngineSpec(ADAPTERS.get(engine, engine.partition("@")[0]), as_written=as_written), spec)
        worker.ask.infer(str(folder / "frame.npz"), str(folder / "outputs.npz"))
    return load_arrays(folder / "outputs.npz")


def difference(ours, real):
    assert set(ours) == set(real)
    return compare(ours, real, TOLERANCES["fp32"]).detail
