"""The frame check, fitted on drawn parts, with a network that finds their dark pits."""

import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest

from defectflow.export import frames
from defectflow.export.frames import fit_frame_check
from defectflow.export.variations import mended
from defectflow.runtime import Card, Inspector, ModelError, tiles
from defectflow.runtime.frames import FrameCheck
from tests.making import part, write

WIDTH = 160
HEIGHT = 96
CARD = Card(("pit",), input_size=WIDTH, threshold=0.5)


def pit_finder(images):
    """Box the place that is most darker than all around it. Like a real network, it needs light and focus."""
    grey = images[0].mean(2, dtype=np.float32)
    spot = cv2.blur(grey, (3, 3))
    depth = cv2.morphologyEx(spot, cv2.MORPH_BLACKHAT, np.ones((11, 11), np.uint8))
    _, deepest, _, (x, y) = cv2.minMaxLoc(depth)
    features = [grey.mean() / 50, grey.std() / 20, *(np.abs(np.diff(grey, axis=axis)).mean() for axis in (0, 1))]
    outputs = [[[x - 4, y - 4, x + 4, y + 4]]], [[[min(deepest / 160, 1)]]], [features]
    return [np.array(each, np.float32) for each in outputs]


def drawn(seed, defective=False):
    """Return a bright bar on brushed metal, and the box of its pit if it has one."""
    random = np.random.default_rng(seed)
    image = np.full((HEIGHT, WIDTH), random.uniform(80, 100))
    top = random.integers(28, 36)
    image[top : top + 32, 20:140] += 80
    boxes = []
    if defective:
        x = int(random.integers(30, 130))
        cv2.circle(image, (x, int(top) + 16), 3, 15, cv2.FILLED)
        boxes.append(("pit", x - 5, top + 11, x + 5, top + 21))
    grain = cv2.resize(random.normal(0, 5, (HEIGHT, WIDTH // 2)), (WIDTH, HEIGHT))
    return levels(cv2.GaussianBlur(image, (0, 0), 0.6) + grain), boxes


def levels(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def fitted(folder, pictures, network=pit_finder, card=CARD):
    parts = []
    for index, (image, boxes) in enumerate(pictures):
        write(folder / f"{index}.png", image)
        parts.append(part(boxes, f"g{index}", root=folder, file=f"{index}.png", size=image.shape[1::-1]))
    check = fit_frame_check(Inspector(card, network), parts[: len(parts) // 2], parts[len(parts) // 2 :])
    return Inspector(replace(card, frame_check=check.to_json()), network)


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("bars"), [drawn(seed, seed % 2) for seed in range(60)])


def painted(image, place, values):
    image = image.copy()
    image[place] = values
    return image


RANDOM = np.random.default_rng(0)
FAILURES = {
    "black": (np.zeros_like, "too dark"),
    "white": (lambda image: np.full_like(image, 255), "too bright"),
    "noise": (lambda image: RANDOM.integers(0, 256, image.shape, np.uint8), "noise"),
    "one pixel": (lambda image: image[:1, :1], "1 × 1 pixels"),
    "cropped": (lambda image: image[:60], "160 × 60 pixels"),
    "blurred": (lambda image: cv2.GaussianBlur(image, (0, 0), 8), "blurred"),
    "moving": (lambda image: cv2.blur(image, (25, 1)), "blurred"),
    "a tenth of the light": (lambda image: levels(image * 0.1), "too dark"),
    "overexposed": (lambda image: levels(image * 2.5), "too bright"),
    "half black": (lambda image: painted(image, np.s_[:, :80], 0), "frame"),
    "repeated rows": (lambda image: painted(image, np.s_[70:], image[70]), "frame"),
    "smeared": (lambda image: painted(image, np.s_[20:76, 40:90], cv2.blur(image, (15, 15))[20:76, 40:90]), "frame"),
    "torn": (lambda image: np.roll(image, 70, 1), "frame"),
    "negative": (lambda image: 255 - image, "frame"),
    "twice the view": (lambda image: cv2.resize(np.pad(image, ((48,), (80,)), "reflect"), (WIDTH, HEIGHT)), "frame"),
    "exposed twice": (lambda image: image // 2 + np.roll(image, 16, 1) // 2, "frame"),
    "sheared": (lambda image: np.resize(image, (HEIGHT, WIDTH + 3))[:, :WIDTH], "frame"),
    "a lost channel": (lambda image: np.dstack([image, image, image * 0]), "colours"),
    "another product": (lambda image: cv2.resize(drawn(7)[0].T, (WIDTH, HEIGHT)), "frame"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_camera_is_never_ok_and_the_cause_is_named(inspector, name):
    fail, cause = FAILURES[name]
    for seed in range(100, 105):
        inspection = inspector.inspect(fail(drawn(seed)[0]), channels="rgb")
        assert inspection.verdict == "ERROR"
        assert cause in inspection.error
        assert inspection.signals.frame_fault == inspection.error == inspection.record()["error"]


def test_a_card_without_a_check_keeps_its_verdicts():
    assert Inspector(CARD, pit_finder).inspect(np.zeros((HEIGHT, WIDTH), np.uint8)).verdict == "OK"


def test_new_parts_keep_their_verdicts_in_other_light_moved_or_stored_as_rgb(inspector):
    for seed in range(100, 120):
        image, boxes = drawn(seed, seed % 2)
        for frame in (image, levels(image * 0.85), np.roll(image, 4, (0, 1)), np.dstack([image] * 3)):
            assert inspector.inspect(frame, channels="rgb").verdict == ("NG" if boxes else "OK")


def test_a_defect_that_is_found_stays_ng_in_a_faulty_frame(inspector):
    inspection = inspector.inspect(painted(drawn(100, True)[0], np.s_[:24], 0))
    assert (inspection.verdict, inspection.error) == ("NG", None)
    assert inspection.signals.frame_fault


def test_limits_widen_only_while_the_model_finds_its_defects_and_never_without_bound(inspector, tmp_path):
    def in_any_light(images):
        boxes, scores, features = pit_finder(images)
        return boxes, scores * 110 / max(images.mean(), 1), features

    tolerant = fitted(tmp_path, [drawn(seed, seed % 2) for seed in range(60)], in_any_light)
    image = drawn(100)[0]
    assert inspector.inspect(levels(image * 0.45)).verdict == "ERROR"
    assert inspector.inspect(levels(image * 0.7)).verdict == "OK"
    assert tolerant.inspect(levels(image * 0.45)).verdict == "OK"
    assert tolerant.inspect(levels(image * 0.15)).verdict == "ERROR"


def test_good_parts_pass_after_training_on_few_parts_that_were_all_defective(tmp_path):
    def plain(seed, defective):
        image = levels(np.random.default_rng(seed).normal(150, 2, (HEIGHT, WIDTH)))
        x = 20 + 6 * (seed % 20)
        return painted(image, np.s_[40:47, x : x + 7], 15) if defective else image, [("pit", x - 1, 39, x + 8, 48)]

    inspector = fitted(tmp_path, [plain(seed, True) for seed in range(20)])
    for light in (1, 0.85):
        assert {inspector.inspect(levels(plain(seed, False)[0] * light)).verdict for seed in range(100, 120)} == {"OK"}
    assert inspector.inspect(np.full((HEIGHT, WIDTH), 150, np.uint8)).verdict == "ERROR"


def test_mending_covers_each_box_and_nothing_else():
    image = painted(np.full((60, 80, 3), 100, np.uint8), np.s_[:20, 10:70], 0)
    image[50:, :5] = 7
    assert (mended(image, np.array([[10, 0, 70, 20.0], [200, 200, 210, 210]])) == np.where(image, image, 100)).all()
    assert (mended(image, np.array([[0, 0, 80, 60.0]])) == image).all()


def test_a_dead_frame_among_the_training_images_does_not_teach_the_check_to_pass_it(tmp_path):
    black = np.zeros((HEIGHT, WIDTH), np.uint8)
    inspector = fitted(tmp_path, [(black, []), *(drawn(seed, seed % 2) for seed in range(40))])
    assert inspector.inspect(black).verdict == "ERROR"


def test_deep_tiled_frames_of_many_sizes_are_checked(tmp_path, monkeypatch):
    def deep(seed, gain=1.0):
        size = np.random.default_rng(seed).integers((160, 96), (220, 130)).tolist()
        return (cv2.resize(drawn(seed)[0], size) * (16 * gain)).astype(np.uint16)

    monkeypatch.setattr(tiles, "TILE", 64)
    card = replace(CARD, bits=(16,), window=(0, 4080), overlap=8)
    inspector = fitted(tmp_path, [(deep(seed), []) for seed in range(20)], card=card)
    assert {inspector.inspect(deep(seed)).verdict for seed in range(100, 110)} == {"OK"}
    assert "too dark" in inspector.inspect(deep(100, 0.1)).error


def plate(seed):
    """Return a grainy plate with patches of rust, in any light. Its pictures vary too widely for most limits."""
    random = np.random.default_rng(seed)
    grain = cv2.GaussianBlur(random.normal(0, random.uniform(10, 30), (HEIGHT, WIDTH)), (0, 0), random.uniform(0.6, 1))
    rust = cv2.resize(random.normal(size=(6, 10)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC).clip(0.8, 2) - 0.8
    return levels(grain[..., None] + rust[..., None] * (20, 0, -20) + random.uniform(100, 140, 3))


def test_a_double_exposure_and_swapped_channels_are_caught_where_pictures_vary_widely(tmp_path):
    pictures = [(cv2.cvtColor(plate(seed), cv2.COLOR_RGB2BGR), []) for seed in range(60)]
    inspector = fitted(tmp_path, pictures)
    for image in map(plate, range(100, 105)):
        doubled = cv2.addWeighted(image, 0.5, np.roll(image, (9, 16), (0, 1)), 0.5, 0)
        assert inspector.inspect(image, channels="rgb").verdict == "OK"
        assert inspector.inspect(doubled, channels="rgb").verdict == "ERROR"
        assert "colours" in inspector.inspect(image, channels="bgr").error


@pytest.mark.parametrize(
    "variant",
    [lambda image: levels(image[..., None] * (1.2, 1, 0.6)), lambda image: cv2.resize(image.T, (WIDTH, HEIGHT))],
    ids=["colour", "shape"],
)
def test_a_rare_product_passes_though_few_frames_can_be_sampled(tmp_path, monkeypatch, variant):
    monkeypatch.setattr(frames, "_PIXELS", 1)
    pictures = [(variant(drawn(seed)[0]) if seed >= 95 else drawn(seed)[0], []) for seed in range(100)]
    inspector = fitted(tmp_path, pictures)
    for seed in range(100, 110):
        image = drawn(seed)[0]
        for frame in (image, variant(image), levels(variant(image) * 0.85)):
            assert inspector.inspect(frame, channels="bgr").error is None
        assert inspector.inspect(cv2.GaussianBlur(variant(image), (0, 0), 8), channels="bgr").verdict == "ERROR"


def test_a_huge_frame_is_refused_from_its_header(inspector):
    header = b"IHDR" + struct.pack(">IIBBBBB", 16384, 16384, 8, 0, 0, 0, 0)
    whole = cv2.imencode(".png", drawn(0)[0])[1].tobytes()
    inspection = inspector.inspect(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    assert inspection.verdict == "ERROR"
    assert "16,384 × 16,384 pixels" in inspection.signals.frame_fault


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


@pytest.mark.parametrize("damage", ["AAAA", "", {}, [], float("nan")])
def test_damage_anywhere_in_a_stored_check_is_refused(inspector, damage):
    stored = inspector.card.frame_check
    assert FrameCheck.from_json(stored).to_json() == stored
    for path in paths_in(stored):
        with pytest.raises(ModelError, match="frame check is damaged"):
            FrameCheck.from_json(replaced(stored, path, damage))
