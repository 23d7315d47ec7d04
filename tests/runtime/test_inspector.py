import io
import json
import os
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from defectflow.runtime import Card, Inspector, ModelError, limits
from defectflow.runtime.batch import find_images
from defectflow.runtime.detections import Candidates, suppress
from tests.making import write

CARD = Card(("dent", "ok"), input_size=128, good_classes=("ok",))


def red_finder(images):
    """A network that boxes the bright red of an image, and scores it by its brightness."""
    ys, xs = np.nonzero(images[0, ..., 0] > 150)
    box = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0, 0, 0, 0]
    return np.array([[box]], np.float32), np.array([[[images[0, ..., 0].max() / 255, 0]]], np.float32)


def marked(level=255, shape=(50, 256)):
    image = np.zeros(shape, np.uint8)
    image[10:30, 100:140] = level
    return image


def png(image):
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()


def test_every_form_of_one_picture_gives_the_same_detections(tmp_path):
    grey, inspector = Image.fromarray(marked()), Inspector(CARD, red_finder)
    forms = [png(grey.convert(mode)) for mode in ("L", "P", "RGB", "RGBA", "1")]
    forms += [write(tmp_path / "产线 1/a.png", forms[0]), str(tmp_path / "产线 1/a.png"), marked(), marked()[..., None]]
    expected = {
        "verdict": "NG",
        "detections": [{"class": "dent", "score": 1.0, "box": [100, 10, 140, 30], "counted": True}],
    }
    assert [inspector.inspect(form).record() for form in forms] == [expected] * len(forms)


def test_a_colour_arrays_order_is_explicit():
    rgb, inspector = np.dstack([marked(), marked(0), marked(0)]), Inspector(CARD, red_finder)
    assert "channels=" in inspector.inspect(rgb).error
    assert [inspector.inspect(rgb, channels=order).verdict for order in ("rgb", "bgr")] == ["NG", "OK"]
    assert inspector.inspect(png(Image.fromarray(rgb))).verdict == "NG"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_a_truncated_image_is_an_error(suffix):
    whole = cv2.imencode(suffix, np.random.default_rng(0).integers(0, 99, (80, 80), np.uint8))[1].tobytes()
    inspector = Inspector(CARD, red_finder)
    assert [inspector.inspect(data).verdict for data in (whole, whole[: len(whole) // 2], b"")] == [
        "OK",
        "ERROR",
        "ERROR",
    ]


def test_output_that_is_not_a_number_is_never_ok():
    assert Inspector(CARD, lambda x: [out * np.nan for out in red_finder(x)]).inspect(marked()).verdict == "ERROR"


def test_a_deep_image_goes_through_the_window_and_an_unknown_depth_is_an_error():
    deep = marked(40).astype(np.uint16) + 2000
    trained_deep = Inspector(replace(CARD, bits=(16,), window=(2000, 2040)), red_finder)
    assert trained_deep.inspect(cv2.imencode(".tif", deep)[1].tobytes()).verdict == "NG"
    assert trained_deep.inspect(marked()).verdict == Inspector(CARD, red_finder).inspect(deep).verdict == "ERROR"


def test_min_score_changes_the_list_and_never_the_verdict():
    inspector = Inspector(replace(CARD, threshold=0.8), red_finder)
    faint, strong = inspector.inspect(marked(170), min_score=0.001), inspector.inspect(marked(230), min_score=0.99)
    assert [(each.verdict, len(each.detections)) for each in (faint, strong)] == [("OK", 1), ("NG", 0)]


def test_a_good_class_is_listed_but_is_no_reason_for_ng():
    inspection = Inspector(replace(CARD, classes=("ok", "dent")), red_finder).inspect(marked())
    assert (inspection.verdict, inspection.detections.classes.tolist()) == ("OK", ["ok"])


def test_suppression_is_by_class():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [50, 50, 60, 60]], np.float32)
    found = suppress(
        Candidates(boxes, np.array([[0.9, 0], [0.8, 0.7], [0.1, 0.0005]], np.float32), 64), Card(("a", "b"), 64)
    )
    assert [(d["class"], d["box"][0]) for d in found.records()] == [("a", 0), ("b", 1), ("a", 50)]


@pytest.mark.parametrize(
    ("change", "cause"), [({}, "checksum"), ({"format": 99}, "format 99"), ({"threshold": float("nan")}, "damaged")]
)
def test_a_damaged_or_newer_model_is_refused(tmp_path, change, cause):
    CARD.save(tmp_path)
    write(tmp_path / "model.onnx", b"not what the card describes")
    write(tmp_path / "card.json", json.dumps(json.loads((tmp_path / "card.json").read_text()) | change))
    with pytest.raises(ModelError, match=cause):
        Inspector.load(tmp_path)


def test_folders_are_searched_for_images(tmp_path):
    for name in ("b/1.JPG", "a.png", "._a.png", "notes.txt", "__MACOSX/a.png"):
        write(tmp_path / name, b"x")
    assert find_images(tmp_path) == [tmp_path / "a.png", tmp_path / "b/1.JPG"]


def test_the_package_gives_opencv_the_runtimes_limit():
    assert os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] == str(limits.MAX_PIXELS)
    assert os.environ["OPENCV_FOR_THREADS_NUM"] == "1"


@pytest.mark.parametrize(("kind", "factor"), [("linear", 1 - 2 / 3), ("gaussian", np.exp(-((2 / 3) ** 2) / 0.5))])
def test_soft_suppression_lowers_the_overlapping_score(kind, factor):
    boxes = np.array([[0, 0, 10, 10], [2, 0, 12, 10], [50, 50, 60, 60]], np.float32)
    found = suppress(Candidates(boxes, np.array([[0.9], [0.8], [0.5]], np.float32), 64), Card(("a",), 64, nms=kind))
    assert found.scores == pytest.approx([0.9, 0.5, 0.8 * factor], abs=1e-3) and found.boxes[2, 0] == 2


@given(st.integers(0, 1000), st.sampled_from(["hard", "linear", "gaussian"]), st.floats(0.01, 0.9), st.booleans())
def test_a_floor_changes_no_detection_above_it(seed, kind, floor, voting):
    random, card = np.random.default_rng(seed), Card(("a", "b"), 64, nms=kind, voting=voting)
    corners = random.integers(0, 30, (2, 60, 2)).cumsum(0).astype(np.float32)
    boxes, scores = np.hstack([corners[0], corners[1] + 5]), random.random((60, 2), np.float32)
    whole, quick = (suppress(Candidates(boxes, scores, 64), card, lowest).above(floor) for lowest in (0, floor))
    assert quick.records() == whole.records()


def test_voting_averages_close_boxes_by_score_and_ignores_weak_or_distant_ones():
    boxes = np.array([[0, 0, 20, 20], [3, 0, 23, 20], [0, 2, 20, 22], [6, 0, 26, 20]], np.float32)
    scores = np.array([[0.8], [0.4], [0.1], [0.7]], np.float32)
    (found,) = suppress(Candidates(boxes, scores, 64), Card(("a",), 64, voting=True)).records()
    assert found["box"] == [1, 0, 21, 20] and found["score"] == pytest.approx(0.8)


def blob_finder(images):
    """A network that boxes every bright blob, also what a tile's edge leaves of one."""
    x, y, width, height, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(images[0, ..., 0] // 200))[2][1:].T
    return np.float32([np.column_stack([x, y, x + width, y + height])]), np.ones((1, len(x), 1), np.float32)


@given(st.integers(-70, 70), st.integers(-70, 70), st.integers(2, 110))
def test_no_defect_is_lost_or_doubled_at_a_seam(right, down, side):
    """The image has four tiles, which meet at 1024, 800."""
    image, shapes = np.zeros((1600, 2048), np.uint8), set()
    corners = [(1024 + right - side // 2, 800 + down - side // 2), (0, 0), (2048 - side, 800), (1024, 1600 - side)]
    for x, y in corners:
        image[y : y + side, x : x + side] = 255
    network = lambda images: shapes.add(images.shape) or blob_finder(images)  # noqa: E731
    found = Inspector(Card(("a",), 2048, overlap=64), network).inspect(image).detections
    assert sorted(found.boxes.tolist()) == sorted([x, y, x + side, y + side] for x, y in corners)
    assert shapes == {(1, 864, 1088, 3)}
