"""The tasks' measures, and the tables that they are scored against."""

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from sparsebench.config.dataset import load_dataset
from sparsebench.results.metrics.detection import AveragePrecision
from sparsebench.results.metrics.retrieval import Place, Recall
from sparsebench.results.metrics.segmentation import IntersectionOverUnion, PointClasses
from sparsebench.scans.boxes import read_boxes
from support.generated_boxes import ABSENT, generated


@pytest.mark.parametrize(
    ("seed", "mean", "car", "barrier"),
    [  # from DetectionEval of nuscenes-devkit 1.2.0, with detection_cvpr_2019
        (0, 0.2585911235431451, 0.4236029710491398, 0.16635924102249638),
        (1, 0.2535791295466493, 0.2125914024647608, 0.38892480594592205),
        (2, 0.2707197214769852, 0.2523271444205106, 0.18083068783068784),
    ],
)
def test_map_equals_the_devkits(seed, mean, car, barrier):
    nuscenes = load_dataset("nuscenes")
    metric = AveragePrecision([nuscenes.class_ranges[name] for name in nuscenes.classes])
    for objects, boxes in generated(seed):
        metric.add(objects, boxes)
    scores = metric.scores()
    found = scores.overall["map_all_classes"], scores.by_class[0], scores.by_class[5]
    assert found == pytest.approx((mean, car, barrier), abs=1e-12)
    assert (scores.by_class[ABSENT], scores.overall["map"]) == (None, pytest.approx(mean * 10 / 9))


def test_a_data_set_with_classes_of_its_own_inherits_no_ranges():
    assert load_dataset("lyft").class_ranges == {}


def test_iou_pools_the_scans_ignores_unlabelled_points_and_counts_unanswered_ones_as_missed():
    metric = IntersectionOverUnion(3)
    metric.add(PointClasses(np.array([0, 0, 1, -1]), np.array([0, 0, 1, -1, 0])), np.array([0, 2, 1, 0]))
    metric.add(PointClasses(np.array([1, 1, 1]), np.array([1, 1, 1])), np.array([0, -1, 7]))
    scores = metric.scores()
    assert scores.by_class == [1 / 4, 1 / 4, None]
    assert scores.overall == {"miou": 1 / 4, "miou_all_classes": 1 / 6, "accuracy": 2 / 7}
    assert scores.basis.startswith("7 labelled points, of which 2 got no label")


def test_recall_averages_pairs_of_traversals_and_one_percent_grows_with_the_database():
    metric = Recall()
    for place in range(200):  # 1% of it is two candidates
        metric.add(Place(0, (100 * place, 0), is_query=place == 0), np.array([place]))
    for position, descriptor in [((0, 25), 0.1), ((100, 0), 1.6), ((200, 0), 9), ((300, 25.1), 3)]:
        metric.add(Place(1, position, is_query=True), np.array([descriptor]))
    # One way, the right answers rank first, second and far down, and the last query has none. Back, the one is first.
    scores = metric.scores()
    assert scores.overall == pytest.approx({"recall_at_1": (1 / 3 + 1) / 2, "recall_at_1_percent": (2 / 3 + 1) / 2})
    assert scores.basis == "4 queries in 2 ordered pairs of traversals"


CLASSES = ["car", "traffic_cone"]


@pytest.mark.parametrize(
    "text",
    [
        "scan,class,x,y,points\n007.bin,,,,\n008.bin,car,1.5,-2,9\n008.bin,traffic_cone,3,4,1\n009.bin,car,5,6,0\n",
        "\ufeffMy boxes\r\nY (cm);X (cm);File;Label\r\n-200;150,0;a/008.bin;Car\r\n400;300;008;Traffic cone\r\n"
        ";;007;\r\n;;;\r\n;;009;\r\n",
    ],
)
def test_boxes_are_read_by_scan_and_a_scan_may_have_none(here, text):
    found = {name: rows.tolist() for name, rows in read_boxes(here.write("boxes.csv", text), CLASSES).items()}
    assert {name: found[name] for name in ("007", "008", "009")} == {
        "007": [],
        "008": [[0, 1.5, -2], [1, 3, 4]],
        "009": [],
    }


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a.bin,car,1,2\n", "needs a header"),
        ("scan,class,x,y\na.bin,dog,1,2\n", "the class 'dog', and the network's are car, traffic_cone"),
        ("scan,class,x,y\na.bin,car,1,2\na.bin,car,1,\n", "data row 2 lacks"),
        ("scan,class,x,y\na.bin,car,1,\na.bin,car,1,2\n", "'a.bin,car,1,'"),
    ],
)
def test_a_wrong_table_of_boxes_is_refused(here, text, says):
    with pytest.raises(InputError, match=says):
        read_boxes(here.write("boxes.csv", text), CLASSES)
