"""Small networks on the native engine, in the conformance suite's terms."""

import numpy as np

from sparsebench.common.calibration import Calibration, LayerScales, Scale
from sparsebench.common.frame import Frame
from sparsebench.worker.checks import conformance
from sparsebench.worker.model.network import Network
from sparsebench.worker.model.weights import seed_weights


def chain_on(adapter, layers, channels, change_weight=lambda weight: weight):
    chain = conformance.Chain(conformance.Case(layers, channels=channels))
    seed_weights(chain)
    for layer in chain.layers:
        layer.weight.data = change_weight(layer.weight.data)
    between = Scale.spanning(4.0, signed=False)
    adapter.calibration = Calibration({layer.name: LayerScales(between, between, between) for layer in chain.layers})
    return Network(chain, adapter)


def frame_for(network, sites, side=16, grid=True):
    """Exactly that many sites, scattered in a cube."""
    random, shape = np.random.RandomState(sites), (side,) * network.backbone.layers[0].geometry.dims
    cells = np.unravel_index(random.permutation(np.prod(shape))[:sites], shape)
    coords = np.column_stack([np.zeros(sites), *cells]).astype(np.int32)
    feats = random.normal(size=(sites, network.backbone.in_channels)).astype(np.float32)
    return network.upload(Frame(coords, feats, np.array(shape) if grid else None))
