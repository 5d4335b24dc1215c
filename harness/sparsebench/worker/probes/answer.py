"""One labelled scan through the network, to the answer that a deployed model would give."""

from __future__ import annotations

from pathlib import Path

import torch

from sparsebench.common.files import save_arrays
from sparsebench.common.frame import Frame
from sparsebench.common.parity import Tolerance, compare
from sparsebench.common.specs import Task
from sparsebench.worker.clocks import now_ms
from sparsebench.worker.model.answers import answer_parts
from sparsebench.worker.model.network import Network, to_tensors

SCORED = {"segmentation": "labels", "detection": "boxes", "retrieval": "descriptor"}


def answer(
    network: Network, frame: Frame, task: Task, repeat_within: Tolerance | None, output: Path
) -> tuple[float, str | None]:
    """Saves it as `answer`. Returns the time in passes, and what is wrong with the outputs, if anything shows."""
    device, uploaded = network.adapter.device, network.upload(frame)
    passes, ms = [], 0.0
    for _ in range(2 if repeat_within else 1):
        start = now_ms(device)
        outputs = network.run(uploaded)
        ms += now_ms(device) - start
        if repeat_within:  # copied, since an engine may reuse its buffers
            passes.append({name: array.copy() for name, array in network.arrays(outputs).items()})
    tensors = to_tensors(outputs)
    rows = torch.as_tensor(frame.point_rows, dtype=torch.int64, device=device)
    found = answer_parts(task, tensors, uploaded.coords, rows)[SCORED[task.kind]]()
    save_arrays(output, {"answer": (found if found.is_floating_point() else found.int()).cpu().numpy()})
    if broken := [name for name, values in tensors.items() if not values.sum().isfinite()]:
        return ms, f"{broken[0]} holds NaN or infinity"
    if repeat_within and (again := compare(passes[1], passes[0], repeat_within)).fault:
        return ms, f"two passes differ. {again.detail}"
    return ms, None
