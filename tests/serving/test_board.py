import asyncio

import cv2
import numpy as np
import pytest

from defectflow.recording.entries import Origin
from defectflow.runtime import Card
from defectflow.serving import board
from defectflow.serving.board import PICTURE_SIDE, REJECTS, Board
from defectflow.serving.parts import Part
from tests.runtime.small_model import DARK


def add(to, verdict, image=DARK, **card):
    part = Part(Origin(), Card(("dent",), 32, **card), {"verdict": verdict, "detections": []}, None)
    to.add(part, image)
    return part


def pictures(of, parts):
    async def fetch():
        return [await of.picture(part.key) for part in parts]

    return [jpeg and cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE) for jpeg in asyncio.run(fetch())]


def held(by, parts):
    return [picture is not None for picture in pictures(by, parts)]


def test_it_holds_the_newest_rejects_the_last_part_and_what_a_page_was_told_of():
    shown = Board()
    named = add(shown, "OK")
    shown.keep(named)
    rejects = [add(shown, verdict) for verdict in ["NG", "REVIEW", "ERROR"] * REJECTS]
    passed = [add(shown, "OK") for _ in range(50)]
    assert list(shown.rejects) == rejects[::-1][:REJECTS]
    assert held(shown, [named, *rejects]) == [True] + [False] * 2 * REJECTS + [True] * REJECTS
    assert held(shown, passed) == [False] * 49 + [True]


def test_past_its_budget_the_oldest_images_go_but_no_drawn_picture(monkeypatch):
    monkeypatch.setattr(board, "MAX_IMAGE_BYTES", 2 * len(DARK))
    shown = Board()
    drawn = add(shown, "NG")
    assert held(shown, [drawn]) == [True]
    later = [add(shown, "NG") for _ in range(4)]
    assert held(shown, [drawn, *later]) == [True, False, False, True, True]


@pytest.mark.parametrize("window", [(2000.0, 2040.0), None])
def test_a_deep_tiff_becomes_a_small_picture_with_its_contrast(window):
    frame = np.full((40, 2 * PICTURE_SIDE), 2000, np.uint16)
    frame[:, PICTURE_SIDE:] = 2040
    shown = Board()
    (picture,) = pictures(shown, [add(shown, "NG", cv2.imencode(".tif", frame)[1].tobytes(), window=window)])
    assert picture.shape == (20, PICTURE_SIDE) and picture[0, 0] < 5 and picture[0, -1] > 250


def test_a_broken_image_or_one_that_was_too_large_to_judge_has_no_picture(monkeypatch):
    monkeypatch.setattr(board, "LARGE_PIXELS", 100)
    shown = Board()
    assert held(shown, [add(shown, "ERROR", image) for image in (DARK, DARK[:50], b"", None)]) == [False] * 4
