"""One side of a comparison under pyperf's defaults. benchmarks/gate.py runs it in the engine's environment."""

import ast
import gc
import itertools
import os

import pyperf

runner = pyperf.Runner()
if runner.parse_args().worker:  # it starts as quickly as our own workers do, and its manager loads nothing
    gc.disable()
    from sparsebench.worker.process.session import Session

    case, session = ast.literal_eval(os.environ["CASE"]), Session()
    session.start(case["engine"])
    session.load(case["network"])
    session.open_frames(case["frames"], [], None)
    gc.enable()
    frames = itertools.cycle(session.uploaded)
runner.bench_func("pass", lambda: session.network.run(next(frames)))
