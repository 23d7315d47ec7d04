import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from defectflow.data.dataset import coco_annotations
from defectflow.evaluation.bootstrap import resample
from defectflow.evaluation.metrics import AP75, Counts, Metrics
from defectflow.evaluation.precision import average_precision
from defectflow.evaluation.rates import Rate, rate, upper_bound
from tests.making import detections, evidence, part

BOX, ELSEWHERE = (10, 10, 30, 30), (60, 60, 90, 90)
IDS = {"a": 1, "b": 2, "c": 3}


def scene(seed):
    """Crowded boxes, some ignored, and noisy detections with tied scores."""
    random = np.random.default_rng(seed)

    def box():
        corner = random.integers(0, 30, 2)
        return (str(random.choice(list(IDS))), *corner, *(corner + random.integers(20, 40, 2)))

    parts, rows = [], []
    for index in range(random.integers(2, 25)):
        truth = [box() for _ in range(random.integers(0, 5) + (index == 0))]
        parts.append(part(truth, f"g{index}", ignored=[n for n in range(1, 5) if random.random() < 0.2]))
        near = [(name, *(np.array(b) + random.integers(-4, 5, 4))) for name, *b in truth * 2 if random.random() < 0.7]
        strays = [box() for _ in range(400 if index == 1 and seed % 4 == 0 else 2)]
        rows.append([(*each, round(random.random(), 1)) for each in near + strays])
    return parts, rows


@given(st.integers(0, 10_000))
def test_map_equals_pycocotools(seed):
    parts, rows = scene(seed)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index + 1} for index in range(len(parts))],
        "categories": [{"id": index} for index in IDS.values()],
        "annotations": coco_annotations(parts, IDS),
    }
    truth.createIndex()
    results = [
        {"image_id": image, "category_id": IDS[d["class"]], "score": d["score"], "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for image, each in enumerate(rows, 1)
        for d in detections(each).records()
        for x0, y0, x1, y1 in [d["box"]]
    ]
    oracle = COCOeval(truth, truth.loadRes(results), "bbox")
    oracle.params.maxDets = [1, 100, 1000]
    oracle.evaluate()
    oracle.accumulate()
    precision = oracle.eval["precision"][..., 0, -1]
    expected = [table[table > -1].mean() for table in (precision, precision[0], precision[AP75])]
    ours = Metrics(evidence(parts, rows))
    assert [ours.map50_95, ours.map50, ours.mean_ap(AP75)] == pytest.approx(expected, abs=1e-12)


@given(st.integers(0, 10_000))
def test_a_resample_scores_as_the_repeated_images_would(seed):
    own = evidence(*scene(seed))
    weights = resample(own.group)[0][:, :2] // 16
    for column in range(2):
        repeated = own.select(np.repeat(np.arange(len(own)), weights[:, column].astype(int)))
        for name, matches in own.matches.items():
            expected = average_precision(repeated.matches[name])[0]
            assert average_precision(matches, 0, weights)[column] == pytest.approx(expected, abs=0.011, nan_ok=True)


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_raising_the_score_floor_never_raises_ap(seed, floor):
    parts, rows = scene(seed)
    fewer = [[row for row in each if row[5] >= floor] for each in rows]
    assert Metrics(evidence(parts, fewer)).map50 <= Metrics(evidence(parts, rows)).map50 + 1e-12


def test_one_of_ten_boxes_found():
    parts = [part([("a", *BOX)], f"g{index}") for index in range(10)]
    assert Metrics(evidence(parts, [[("a", *BOX, 0.9)]] + [[]] * 9)).map50 == pytest.approx(11 / 101)


def test_a_difficult_box_is_neither_a_miss_nor_a_good_part():
    parts = [part([("a", *BOX), ("a", *ELSEWHERE)], "g1", ignored=[1]), part([("a", *BOX)], "g2", ignored=[0])]
    metrics = Metrics(evidence(parts, [[("a", *BOX, 0.8), ("a", *ELSEWHERE, 0.9)], []]))
    assert metrics.map50 == 1 and metrics.counts() == Counts(1, 0, 0, 1.0)
    assert metrics.headlines()["escape_rate"] == 0.5 and metrics.headlines()["overkill_rate"] is None


def test_the_wheel_hub_papers_counts():
    """Wang and others (2021): 3738 true, 37 false and 32 missed boxes; 48 of 5418 good parts flagged."""
    hit = [("a", *BOX, 0.9)]
    rows = [hit] * 3738 + [[("a", *ELSEWHERE, 0.9)]] * 32
    counts = Metrics(evidence([part([("a", *BOX)])] * 3770 + [part()] * 5, rows + [hit] * 5)).counts()
    assert (counts.tp, counts.fp, counts.fn) == (3738, 37, 32)
    assert (round(100 * counts.precision, 2), round(100 * counts.recall, 2), round(counts.f1, 2)) == (
        99.02,
        99.15,
        0.99,
    )
    test = Metrics(evidence([part([("a", *BOX)])] * 1368 + [part()] * 5418, [hit] * (1368 + 48) + [[]] * 5370))
    assert round(100 * test.headlines()["accuracy"], 2) == 99.29
    assert round(100 - 100 * test.headlines()["overkill_rate"], 2) == 99.11


def test_accuracy_needs_the_top_defect_to_name_a_true_class():
    parts = [part([("a", *BOX), ("ok", *ELSEWHERE)]), part([("a", *BOX)]), part([("ok", *BOX)])]
    rows = [[("ok", *ELSEWHERE, 0.9), ("a", *BOX, 0.6)], [("b", *BOX, 0.9), ("a", *BOX, 0.8)], [("ok", *BOX, 0.9)]]
    own = evidence(parts, rows, good_classes=("ok",))
    assert own.right.tolist() == [True, False, True] and own.verdict.tolist() == ["NG", "NG", "OK"]


def test_exact_bounds():
    assert upper_bound(0, 29) == pytest.approx(1 - 0.05 ** (1 / 29))
    assert upper_bound(0.1, 10) == pytest.approx(0.39416, abs=1e-5)
    assert Rate(0, 10, 10, 0).parts_to_prove(0.1) == 29
    assert Rate(1, 10, 10, 0.1).parts_to_prove(0.1) is None


def test_copies_neither_dilute_a_rate_nor_tighten_its_bound():
    group = np.array([0] * 97 + [1, 2, 3])
    measured = rate(group == 3, np.ones(100, bool), group)
    assert (measured.value, measured.cautious, measured.bound) == (0.01, 0.25, upper_bound(0.25, 4))
