"""Each backbone, on each engine, gives the outputs of its authors' own code from their own checkpoint layout."""

import numpy as np
import pytest
import torch

from conftest import EVERY_ENGINE, ROOT
from golden.golden_weights import checksum, make_state_dict

GOLDEN = ROOT / "tests" / "golden"
CASES = {
    "minkloc3d": ("minkloc3d", 1_055_713),
    "minkunet34c": ("minkunet34", 37_856_052),
    "pillarnet18": ("pillarnet18", 5_307_488),
    "pillarnet34": ("pillarnet34", 7_838_240),
    "voxelnext": ("voxelnext", 7_368_720),
    "centerpoint": ("centerpoint", 2_695_312),
}


def rel_l2(ours, theirs):
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def infer(project, case, workload, engine):
    golden = dict(np.load(GOLDEN / f"{case}.npz"))
    state = make_state_dict(GOLDEN / f"{case}.keys.json", int(golden["seed"]))
    assert checksum(state) == golden["weights_crc32"]
    torch.save({key: torch.from_numpy(value) for key, value in state.items()}, project.path / "weights.pth")
    inputs = {name: golden[f"input.{name}"] for name in ("coords", "feats", "shape") if f"input.{name}" in golden}
    np.savez(project.path / "in.npz", **inputs)
    files = ["--input", "in.npz", "--weights", "weights.pth", "--output", "out.npz"]
    printed = project.cli("infer", workload, "--engine", engine, *files).stdout
    (project.path / "weights.pth").unlink()
    return dict(np.load(project.path / "out.npz")), golden, printed


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize("case", CASES)
def test_a_backbone_matches_its_authors_outputs(project, case, engine):
    workload, parameters = CASES[case]
    ours, golden, printed = infer(project, case, workload, engine)

    assert f" {parameters:,} parameters" in printed
    errors = {}
    for name in (key.removesuffix(".norms") for key in golden if key.endswith(".norms")):
        order = np.lexsort(ours[f"{name}.coords"].T[::-1])
        np.testing.assert_array_equal(ours[f"{name}.coords"][order], golden[f"{name}.coords"], err_msg=name)
        feats = ours[f"{name}.feats"][order]
        errors[name] = rel_l2(feats[golden[f"{name}.rows"]], golden[f"{name}.feats"])
        errors[f"{name} norms"] = rel_l2(np.linalg.norm(feats, axis=1), golden[f"{name}.norms"])
    for name in ("stage5", "bev"):
        if f"{name}.dense" in golden:
            errors[name] = rel_l2(ours[name][:, golden[f"{name}.channels"]], golden[f"{name}.dense"])
    if "descriptor" in golden:
        errors["descriptor"] = rel_l2(ours["descriptor"], golden["descriptor"])
    print(f"worst error {max(errors.values()):.1e}")
    assert len(errors) >= 9
    assert max(errors.values()) <= 1e-4, errors


def test_pillarnets_later_version_is_one_option_away(project):
    project.write("workloads/lts.yaml", {"extends": "pillarnet18", "network": {"stem_relu": False}})
    ours, golden, _ = infer(project, "pillarnet18", "lts", "reference")
    assert rel_l2(ours["stage5"][:, golden["lts_stage5.channels"]], golden["lts_stage5.dense"]) <= 1e-4
