"""How far a network's outputs are from a golden case's. Needs numpy only."""

import numpy as np


def rel_l2(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def errors_of(ours, golden):
    """By output, once the sites are found equal."""
    errors = {}
    for name in (key[: -len(".norms")] for key in golden if key.endswith(".norms")):
        order = np.lexsort(ours[f"{name}.coords"].T[::-1])
        np.testing.assert_array_equal(ours[f"{name}.coords"][order], golden[f"{name}.coords"], err_msg=name)
        feats = ours[f"{name}.feats"][order]
        errors[name] = rel_l2(feats[golden[f"{name}.rows"]], golden[f"{name}.feats"])
        errors[f"{name} norms"] = rel_l2(np.linalg.norm(feats, axis=1), golden[f"{name}.norms"])
    for name in ("stage5", "bev", "heatmap", "regression"):
        if f"{name}.dense" in golden:
            errors[name] = rel_l2(ours[name][:, golden[f"{name}.channels"]], golden[f"{name}.dense"])
    if "descriptor" in golden:
        errors["descriptor"] = rel_l2(ours["descriptor"], golden["descriptor"])
    return errors
