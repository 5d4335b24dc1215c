"""Each backbone, on each engine, gives the outputs of its authors' own code from their own checkpoint layout."""

import numpy as np
import pytest
import torch

from golden.golden_errors import errors_of, rel_l2
from golden.golden_weights import checksum, make_state_dict
from sparsebench.common import agreement
from support.engines import EVERY_ENGINE, OWN_INTERPRETERS, slow_engine
from support.paths import GOLDEN

CASES = {
    "minkloc3d": ("minkloc3d", 1_055_713),
    "minkunet34c": ("minkunet34", 37_856_052),
    "pillarnet18": ({"extends": "pillarnet18", "network": {"version": "paper"}}, 5_307_488),
    "pillarnet34": ({"extends": "pillarnet34", "network": {"version": "paper"}}, 7_838_240),
    "voxelnext": ("voxelnext", 7_368_720),
    "centerpoint": ("centerpoint", 2_695_312),
}
LATER = {
    "minkunet18-w16": ("minkunet18-w16", 5_435_235),
    "spvcnn-w16": ("spvcnn-w16", 5_449_267),
    "minkunet4d": ("minkunet4d", 8_543_379),
    "pillarnet-vgg": ("pillarnet-vgg", 3_727_616),
    "voxelnext-detector": ("voxelnext-detector", 7_981_398),
}
# These ask nothing more of an engine: they differ in widths, in a checkpoint's layout or in plain torch.
TESSERACT = {"kernel": "tesseract", "blocks": [2] * 8}
VARIANTS = {
    "minkunet18-w20": ({"extends": "minkunet18-w32", "network": {"width": 0.64}}, 8_771_298),
    "minkunet18-w32": ("minkunet18-w32", 21_723_315),
    "minkunet34-w32": ("minkunet34-w32", 37_875_123),
    "minkunet34-w32-spconv": ("minkunet34-w32", 37_875_123),
    "minkunet34-w32-minkowski": ("minkunet34-w32", 37_875_123),
    "minkunet34v2": ("minkunet34v2", 37_882_419),
    "spvcnn-w32": ("spvcnn-w32", 21_778_003),
    "minkunet4d-tesseract": ({"extends": "minkunet4d", "network": TESSERACT}, 44_679_955),
    "pillarnet18-detector": ("pillarnet18-detector", 14_565_868),
    "pillarnet34-detector": ("pillarnet34-detector", 17_096_620),
    "centerpoint-detector": ("centerpoint-detector", 8_941_590),
    "voxelnext-detector-nms": ({"extends": "voxelnext-detector", "network": {"pools": None}}, 7_981_398),
}


def infer(project, case, workload, engine):
    golden = dict(np.load(GOLDEN / f"{case}.npz"))
    state = make_state_dict(GOLDEN / f"{case}.keys.json", int(golden["seed"]))
    assert checksum(state) == golden["weights_crc32"]
    torch.save({key: torch.from_numpy(value) for key, value in state.items()}, project.path / "weights.pth")
    inputs = {name: golden[f"input.{name}"] for name in ("coords", "feats", "shape") if f"input.{name}" in golden}
    np.savez(project.path / "in.npz", **inputs)
    definition = workload if isinstance(workload, dict) else {"extends": workload}
    if "range" in golden:
        network = {**definition.get("network", {}), "score_threshold": float(golden["score_threshold"])}
        definition = {**definition, "network": network, "voxels": {"range": golden["range"].tolist()}}
    project.write("workloads/golden.yaml", definition)
    files = ["--input", "in.npz", "--weights", "weights.pth", "--output", "out.npz"]
    printed = project.cli("infer", "golden", "--engine", engine, *files).stdout
    (project.path / "weights.pth").unlink()
    return dict(np.load(project.path / "out.npz")), golden, printed


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize("case", CASES)
def test_a_backbone_matches_its_authors_outputs(project, case, engine):
    check(project, case, *CASES[case], engine)


@pytest.mark.parametrize(
    "engine", ["spconv", *map(slow_engine, ["reference", "native", "minkowski", *OWN_INTERPRETERS])]
)
@pytest.mark.parametrize("case", LATER)
def test_a_later_network_matches_its_authors_outputs(project, case, engine):
    if case == "minkunet4d" and "torchsparse" in engine:
        pytest.skip("TorchSparse has three axes")
    check(project, case, *LATER[case], engine)


@pytest.mark.slow
@pytest.mark.parametrize("case", VARIANTS)
def test_a_variant_matches_its_authors_outputs(project, case):
    check(project, case, *VARIANTS[case], "reference")


def check(project, case, workload, parameters, engine):
    ours, golden, printed = infer(project, case, workload, engine)

    assert f" {parameters:,} parameters" in printed
    errors = errors_of(ours, golden)
    print(f"worst error {max(errors.values()):.1e}")
    assert len(errors) >= 2
    assert max(errors.values()) <= 1e-4, errors
    if "objects.boxes" in golden:
        check_boxes(ours["objects.boxes"], golden["objects.boxes"])


def check_boxes(ours, theirs):
    """A near-tie may tip a few. The rest are equal in every column."""
    differences = np.abs(ours[:, None] - theirs).max(axis=2).min(axis=0)
    print(f"{len(ours)} boxes, {np.sum(differences < 1e-3)} of the authors' {len(theirs)} among them")
    assert np.mean(differences < 1e-3) >= 0.99
    assert agreement.detection([ours], [theirs])["box_agreement"] >= 0.99


def test_pillarnets_later_version_is_one_option_away(project):
    later = {"extends": "pillarnet18", "network": {"version": "lts"}}
    ours, golden, _ = infer(project, "pillarnet18", later, "reference")
    assert rel_l2(ours["stage5"][:, golden["lts_stage5.channels"]], golden["lts_stage5.dense"]) <= 1e-4
