import numpy as np
import pytest

from sparsebench.common import agreement
from sparsebench.common.frame import Frame
from sparsebench.common.parity import TOLERANCES, compare

RANDOM = np.random.default_rng(0)
COORDS = np.column_stack(np.unravel_index(np.arange(100_000), (2, 50, 50, 20))) - [0, 25, 25, 0]
FEATS = RANDOM.normal(size=(100_000, 8))


def check(coords=COORDS, feats=FEATS, precision="fp32"):
    return compare(
        {"y.coords": coords, "y.feats": feats}, {"y.coords": COORDS, "y.feats": FEATS}, TOLERANCES[precision]
    )


def test_rows_are_matched_by_coordinate():
    order = RANDOM.permutation(100_000)
    assert check(COORDS[order], FEATS[order]).rel_l2 == 0
    assert check(COORDS[order], FEATS).fault == "values"


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_one_wrong_row_in_100_000_is_caught(precision):
    feats = FEATS.copy()
    feats[777] = feats[778]
    parity = check(feats=feats, precision=precision)
    assert parity.fault == "values"
    assert "1 of 100,000 rows" in parity.detail


def test_a_small_error_in_one_row_is_caught_although_the_overall_error_passes():
    feats = FEATS.copy()
    feats[5, 0] += 0.01
    parity = check(feats=feats)
    assert parity.rel_l2 < 1e-4
    assert parity.fault == "values"


def test_a_repeated_site_cannot_stand_in_for_a_missing_one():
    coords = COORDS.copy()
    coords[1] = coords[0]
    parity = check(coords)
    assert (parity.fault, parity.rel_l2) == ("sites", None)
    assert "1 missing, 0 extra, 1 repeated" in parity.detail


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_number_is_its_own_fault(value):
    feats = FEATS.copy()
    feats[9, 3] = value
    assert check(feats=feats).fault == "non-finite"


def test_one_wrong_cell_of_a_dense_output_is_caught():
    image = np.abs(RANDOM.normal(size=(1, 16, 180, 180)))
    wrong = image.copy()
    wrong[0, :, 17, 90] *= 1.01
    assert compare({"bev": wrong}, {"bev": image}, TOLERANCES["fp32"]).worst_row == pytest.approx(0.01, rel=0.3)


def test_points_get_their_voxels_label_whatever_order_the_engine_gave():
    frame = Frame(np.array([[0, 5], [0, 1], [0, 3]]), np.empty((3, 0)), point_rows=np.array([0, 0, 1, 2]))
    outputs = {"logits.coords": np.array([[0, 3], [0, 5], [0, 1]]), "logits.feats": np.eye(6)[[3, 5, 1]]}
    assert agreement.decisions("segmentation", "logits", outputs, frame).tolist() == [5, 5, 1, 3]


def test_segmentation_scores_leave_out_unlabelled_points():
    ours, oracle, truth = np.array([[0, 0, 1, 1, 2], [0, 1, 1, 1, 0], [0, 1, 1, 1, -1]])
    scores = agreement.segmentation(ours, oracle, truth)
    assert scores == {"label_agreement": 0.6, "miou": pytest.approx((1 / 2 + 2 / 3) / 2), "reference_miou": 1}
    assert agreement.segmentation(ours, oracle, None) == {"label_agreement": 0.6}


def test_retrieval_scores_count_only_queries_with_a_true_match():
    oracle = np.array([[1.0, 0], [1, 0.1], [0, 1], [0.1, 1], [-1, -1]])
    ours = oracle.copy()
    ours[2] = [1, 0.4]
    scores = agreement.retrieval(ours, oracle, np.array([[0, 0], [0, 10], [90, 0], [90, 24], [500, 0]]))
    assert scores["descriptor_cosine"] == pytest.approx(0.4 / np.hypot(1, 0.4))
    assert (scores["neighbour_agreement"], scores["recall_at_1"], scores["reference_recall_at_1"]) == (0.8, 0.75, 1)


@pytest.mark.parametrize(
    "ours",
    [
        {"out.coords": np.zeros((3, 4), int), "out.feats": np.ones((2, 5))},
        {"out.coords": np.zeros((0, 4), int), "out.feats": np.ones((2, 5))},
        {"out.coords": np.arange(2), "out.feats": np.ones((2, 5))},
        {"out.coords": np.eye(2, 3), "out.feats": np.ones((2, 5))},
        {"out": np.ones((2, 5))},
        {},
    ],
)
def test_odd_shapes_are_a_fault_and_never_a_reason_to_skip_the_sites(ours):
    theirs = {"out.coords": np.eye(2, 4), "out.feats": np.ones((2, 5))}
    assert compare(ours, theirs, TOLERANCES["fp32"]).fault == "sites"
