"""A small checkpoint."""

import torch


def layer_weights(value):
    """Of the workload `layer`, with 16 channels."""
    norm = {f"subm_norm.{name}": torch.ones(16) for name in ("weight", "bias", "running_mean", "running_var")}
    return {"subm.weight": torch.full((16, 3, 3, 3, 16), float(value)), **norm}
