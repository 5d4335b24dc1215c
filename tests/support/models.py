"""Users' own models, bound to an engine in this process."""

import textwrap

import numpy as np

from sparsebench.common.frame import Frame
from sparsebench.common.specs import EngineSpec, ModelSpec, NetworkSpec
from sparsebench.common.voxels import VoxelSpec
from sparsebench.worker.model.network import start_engine
from sparsebench.worker.model.training import bound

VOXELS = VoxelSpec((0.1, 0.1, 0.1), ("x", "y", "z", "intensity"))
IMPORTS = "import spconv.pytorch as spconv\nimport torch\nfrom torch import nn\n"


def spec_of(folder, module, name, **options):
    return NetworkSpec(name, options, VOXELS, model=ModelSpec(module, name, [str(folder)]))


def written(folder, source):
    """A model whose class or function is `Net`, in a file that starts with three lines of imports."""
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(IMPORTS + textwrap.dedent(source))
    return spec_of(folder, "net", "Net")


def scattered(shape=(19, 22, 13), sites=700, seed=0):
    """Two samples, with their rows in no order."""
    random = np.random.RandomState(seed)
    cells = random.permutation(2 * int(np.prod(shape)))[:sites]
    coords = np.ascontiguousarray(np.stack(np.unravel_index(cells, (2, *shape)), 1), np.int32)
    return Frame(coords, random.randn(sites, 4).astype(np.float32), shape=np.array(shape))


def on_reference(spec, precision="fp32"):
    return bound(spec, start_engine(EngineSpec("reference", precision=precision)))


def outputs(network, frame=None):
    return network.arrays(network.run(network.upload(frame or scattered())))
