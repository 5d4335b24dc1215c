"""Each backbone, on each engine, gives the outputs of its authors' own code from their own checkpoint layout."""

import json
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest
import torch

from golden import point_weights
from golden.golden_errors import errors_of, rel_l2
from golden.golden_weights import checksum, make_state_dict
from sparsebench.common import agreement
from sparsebench.common.files import load_arrays
from sparsebench.common.parity import TOLERANCES, compare
from sparsebench.common.specs import NetworkSpec
from sparsebench.config.workload import load_workload
from sparsebench.run.infer import frame_from_arrays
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


ALL = CASES | LATER | VARIANTS


def tensors(state):
    return {key: torch.from_numpy(value) for key, value in state.items()}


def authors_setup(case, golden):
    """The workload's definition, and its checkpoint as the authors' code saves it."""
    if case not in ALL:  # a network on points
        state = point_weights.make_state_dict(json.loads(str(golden["shapes"])), golden, seed=1)
        network = {"influence": "linear", "neighbour_limits": golden["limits"].tolist() or None}
        if case.startswith("kpconv"):  # their limits are fixed, not calibrated on the data
            network = {}
        return {"extends": case, "network": network}, {"epoch": 9, "model_state_dict": tensors(state)}
    state, (workload, _) = make_state_dict(GOLDEN / f"{case}.keys.json", int(golden["seed"])), ALL[case]
    assert checksum(state) == golden["weights_crc32"]
    definition = workload if isinstance(workload, dict) else {"extends": workload}
    if "range" in golden:
        network = {**definition.get("network", {}), "score_threshold": float(golden["score_threshold"])}
        definition = {**definition, "network": network, "voxels": {"range": golden["range"].tolist()}}
    return definition, tensors(state)


@pytest.fixture(scope="module")
def infer(workers, tmp_path_factory):
    """Gives an engine's outputs, the authors', and the network's sizes. One converted checkpoint serves all engines."""
    folder = tmp_path_factory.mktemp("goldens")
    theirs, ours = folder / "chkp.tar", folder / "weights.npz"

    @lru_cache(maxsize=1)
    def converted(case, version):
        golden = load_arrays(GOLDEN / f"{case}.npz")
        definition, checkpoint = authors_setup(case, golden)
        workload = load_workload({**definition, "network": {"version": version}} if version else definition)
        network = NetworkSpec(workload.backbone, workload.network, workload.voxels, from_points=False)
        torch.save(checkpoint, theirs)
        with workers.of("reference") as worker:
            worker.ask.convert_checkpoint(network, str(theirs), str(ours), prefix=None, layout=None)
        theirs.unlink()
        return golden, replace(network, weights=str(ours)), frame_from_arrays(GOLDEN / f"{case}.npz", workload)

    def one_pass(case, engine, version=None):
        golden, network, frame = converted(case, version)
        with workers.of(engine) as worker:
            sizes = worker.load(network)
            return worker.exchange(frame, worker.ask.infer)[1], golden, sizes

    yield one_pass
    ours.unlink(missing_ok=True)


@pytest.mark.parametrize("engine", EVERY_ENGINE)
@pytest.mark.parametrize("case", CASES)
def test_a_backbone_matches_its_authors_outputs(infer, case, engine):
    check(infer, case, engine)


@pytest.mark.parametrize(
    "engine", ["spconv", *map(slow_engine, ["reference", "native", "minkowski", *OWN_INTERPRETERS])]
)
@pytest.mark.parametrize("case", LATER)
def test_a_later_network_matches_its_authors_outputs(infer, case, engine):
    if case == "minkunet4d" and "torchsparse" in engine:
        pytest.skip("TorchSparse has three axes")
    check(infer, case, engine)


@pytest.mark.slow
@pytest.mark.parametrize("case", VARIANTS)
def test_a_variant_matches_its_authors_outputs(infer, case):
    check(infer, case, "reference")


@pytest.mark.parametrize("engine", ["kdtree", slow_engine("reference"), slow_engine("python38")])
@pytest.mark.parametrize("case", ["kpfcnn", "kpfcnn-s3dis-deformable", "kpconvx-l", "kpconvd-l", "kpcnn"])
def test_a_network_on_points_matches_its_authors_outputs(infer, case, engine):
    ours, golden, _ = infer(case, engine)
    parity = compare(ours, {key: golden[key] for key in golden if key.startswith("logits")}, TOLERANCES["fp32"])
    print(parity)
    assert parity.fault is None, parity.detail


def test_the_command_gives_the_authors_outputs_too(project):
    path = GOLDEN / "minkloc3d.npz"
    golden = load_arrays(path)
    torch.save(authors_setup("minkloc3d", golden)[1], project.path / "weights.pth")
    printed = project.cli("infer", "minkloc3d", "--input", path, "--weights=weights.pth", "--output=out.npz").stdout
    assert f" {CASES['minkloc3d'][1]:,} parameters" in printed
    check_outputs(load_arrays(project.path / "out.npz"), golden)


def check(infer, case, engine):
    ours, golden, sizes = infer(case, engine)
    assert sizes.parameters == ALL[case][1]
    check_outputs(ours, golden)


def check_outputs(ours, golden):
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


def test_pillarnets_later_version_is_one_option_away(infer):
    ours, golden, _ = infer("pillarnet18", "reference", version="lts")
    assert rel_l2(ours["stage5"][:, golden["lts_stage5.channels"]], golden["lts_stage5.dense"]) <= 1e-4
