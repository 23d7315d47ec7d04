import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectflow.runtime import Card, Inspector
from defectflow.runtime.heat import HeatNetwork, anomalies

IMAGE = np.zeros((64, 128, 3), np.uint8)


def two_spots():
    heat = np.full((8, 8), 0.1, np.float32)
    heat[1, 1:3] = 0.9
    heat[6, 6] = 0.7
    return heat


def giving(heat):
    return HeatNetwork(lambda images: [heat[None], np.zeros((1, 4), np.float32)], (32, 32))


def test_each_spot_gets_one_box_in_the_images_own_pixels():
    found = anomalies(two_spots(), 800, 400, 0.5, 100)
    assert found.classes.tolist() == ["anomaly"] * 2 and found.scores == pytest.approx([0.9, 0.7])
    assert found.boxes == pytest.approx(np.array([[100, 50, 300, 100], [600, 300, 700, 350]]), abs=34)


@given(st.integers(0, 2**16), st.floats(0.01, 1), st.integers(1, 9), st.sampled_from([1, 2, 6]))
def test_the_floor_only_hides_boxes_and_the_first_has_the_images_score(seed, floor, rows, digits):
    heat = np.random.default_rng(seed).uniform(0.1, 1, (rows, 7)).round(digits).astype(np.float32)
    everything = anomalies(heat, 70, 90, 0.001, 100)
    assert everything.scores[0] == heat.max()
    assert (everything.boxes[:, 2:] > everything.boxes[:, :2]).all() and (everything.boxes <= [70, 90] * 2).all()
    assert anomalies(heat, 70, 90, floor, 100).records() == everything.above(floor).records()


def test_a_heat_map_that_is_not_a_number_is_never_ok():
    inspector = Inspector(Card(("anomaly",), 32, kind="good-parts"), None, giving(np.full((2, 2), np.nan, np.float32)))
    assert inspector.inspect(IMAGE, channels="rgb").verdict == "ERROR"


@pytest.mark.parametrize(
    ("detected", "anomaly_threshold", "verdict", "classes"),
    [(0.1, 0.95, "OK", []), (0.1, 0.8, "NG", ["anomaly"]), (0.8, 0.6, "NG", ["anomaly", "crack", "anomaly"])],
)
def test_beside_a_detector_either_network_makes_a_part_ng(detected, anomaly_threshold, verdict, classes):
    def detector(images):
        return [np.array([[[1, 1, 9, 9]]], np.float32), np.array([[[detected]]], np.float32)]

    card = Card(("crack", "anomaly"), 64, anomaly_size=32, anomaly_threshold=anomaly_threshold)
    inspection = Inspector(card, detector, giving(two_spots())).inspect(IMAGE, channels="rgb")
    assert (inspection.verdict, inspection.detections.classes.tolist()) == (verdict, classes)
