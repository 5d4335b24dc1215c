"""One side of a comparison under pyperf's defaults. benchmarks/gate.py runs it in the engine's environment."""

import gc
import itertools
import os

import pyperf

runner = pyperf.Runner()
if runner.parse_args().worker:  # it starts as quickly as our own workers do, and its manager loads nothing
    gc.disable()
    from sparsebench.common import channel
    from sparsebench.worker.process.session import Session

    engine, network, paths = channel.decode(os.environb[b"CASE"])
    session = Session()
    session.start(engine, network)
    session.open_frames(paths, [], None)
    gc.enable()
    frames = itertools.cycle(session.uploaded)
runner.bench_func("pass", lambda: session.network.run(next(frames)))
