"""Generated networks give the same outputs on the real spconv and, through its look-alike, on every engine."""

from pathlib import Path

import pytest

from sparsebench.common.files import load_arrays
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import EngineSpec
from support.engines import slow_engine
from support.models import on_reference, outputs, scattered, spec_of

MODELS = Path(__file__).parents[1] / "lookalikes"
SEEDS = range(12)


def case(seed):
    shape = (41, 36) if seed % 4 == 3 else (19, 22, 13)
    return spec_of(MODELS, "spconv_generated", "Generated", seed=seed, dims=len(shape)), scattered(shape, seed=seed)


def inferred(workers, engine, seed, folder, as_written=False):
    spec, frame = case(seed)
    frame.save(folder / "frame.npz")
    with workers.of(engine) as worker:
        adapter = "reference" if engine == "python38" else engine.partition("@")[0]
        worker.ask.start(EngineSpec(adapter, as_written=as_written), spec)
        worker.ask.infer(str(folder / "frame.npz"), str(folder / "outputs.npz"))
    return load_arrays(folder / "outputs.npz")


@pytest.fixture(scope="module")
def real(workers, tmp_path_factory):
    return [inferred(workers, "spconv", seed, tmp_path_factory.mktemp("real"), as_written=True) for seed in SEEDS]


@pytest.mark.parametrize("precision", ["fp64", "fp32"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_oracle_computes_what_spconv_does(real, seed, precision):
    spec, frame = case(seed)
    network = on_reference(spec, precision)
    for _ in range(2):
        assert compare(real[seed], outputs(network, frame), TOLERANCES["fp32"]).detail == ""
    assert {"dense", "chosen.feats", "more.0", "more.1.0"} <= set(real[seed])
    assert not network.backbone.eager


@pytest.mark.parametrize("engine", ["native", "spconv", *map(slow_engine, ["minkowski", "python38"])])
def test_so_does_every_engine(workers, real, engine, tmp_path):
    for seed in SEEDS:
        assert compare(inferred(workers, engine, seed, tmp_path), real[seed], TOLERANCES["fp32"]).detail == "", seed
