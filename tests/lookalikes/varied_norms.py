"""A new norm does nothing, which would hide a mistake in folding it."""

import torch


@torch.no_grad()
def vary_norms(model):
    for name, value in model.state_dict().items():
        if value.is_floating_point() and value.squeeze().dim() == 1 and not name.endswith("kernel"):
            value += 0.2 * torch.cos(torch.arange(value.numel()) + len(name))
