"""A line of made-up plates whose light, focus, framing or product can change, and its record."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from defectflow.recording.entries import Entry, Origin, StoredReadings
from defectflow.recording.writer import Writer
from defectflow.runtime import Card
from defectflow.runtime.look import packed_look
from defectflow.runtime.measures import survey
from defectflow.runtime.reference import Reference
from tests.plates import SIDE, plate

START = 1_800_000_000.0
STEP = 10  # seconds from one part to the next
_POOL = 60


def shifted(image, fill):
    return cv2.warpAffine(image, np.float32([[1, 0, SIDE // 10], [0, 1, SIDE // 10]]), (SIDE, SIDE), borderMode=fill)


def brushed(image):
    """Another product: stripes of the same mean level."""
    return np.uint8(image * 0.5 + 75 + 40 * np.sin(np.arange(SIDE) / 2 + image[0, 0, 0])[:, None, None])


CHANGES = {
    "steady": lambda image: image,
    "noisy": lambda image: np.uint8((image + np.random.default_rng(0).normal(0, 1.5, (SIDE, SIDE, 1))).round()),
    "a little dim": lambda image: np.uint8(image * 0.93),
    "dim": lambda image: np.uint8(image * 0.7),
    "dimmer": lambda image: np.uint8(image * 0.45),
    "black": np.zeros_like,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "dim and blurred": lambda image: np.uint8(cv2.GaussianBlur(image, (0, 0), 2) * 0.7),
    "shifted": lambda image: shifted(image, cv2.BORDER_REFLECT),
    "shifted into the dark": lambda image: shifted(image, cv2.BORDER_CONSTANT),
    "brushed": brushed,
}


@cache
def picture(seed, change="steady", defect=None):
    return CHANGES[change](plate(seed, defect)[0])


@cache
def look(seed, change="steady", defect=None):
    return packed_look(survey(picture(seed, change, defect)))


def jpeg(image):
    return cv2.imencode(".jpg", image)[1].tobytes()


@cache
def card(version=1, learned="steady", name="plates", threshold=0.5, knows_training=True):
    """Return a model's card. Half of what it learned was defective."""
    good = b"".join(look(seed, learned) for seed in range(1000, 1060))
    defective = b"".join(look(seed, learned, "spot") for seed in range(1060, 1120))
    reference = Reference(good, defective, 120, (jpeg(picture(1000, learned)),))
    lineage = {"name": name, "version": version, "dataset": learned}
    made = Card(("spot",), SIDE, threshold=threshold, sha256=str(version), lineage=lineage)
    return replace(made, reference=reference.to_json()) if knows_training else made


class Line:
    """Writes parts into a record, one every `STEP` seconds."""

    def __init__(self, folder, seed=0):
        self.folder = folder
        self.time = START
        self._random = np.random.default_rng(seed)

    def run(self, parts, change="steady", **how):
        """Judge some more parts, and return the time of the first."""
        first = self.time
        self.write(self.entries(parts, change, **how))
        return first

    def write(self, entries):
        with closing(Writer(self.folder, 10**9)) as writer:
            timed = [
                replace(entry, origin=replace(entry.origin, time=self.time + STEP * row))
                for row, entry in enumerate(entries)
            ]
            writer.write(timed)
        self.time += STEP * len(entries)

    def entries(self, parts, change="steady", model=None, station=None, ng=0.05, errors=0, score=0.1, run=1):
        entries = []
        while len(entries) < parts:
            seed = int(self._random.integers(_POOL))
            chance = self._random.random()
            defect = "spot" if chance < ng else None
            result = {"verdict": "NG" if defect else "OK", "detections": []}
            for _ in range(self._random.geometric(1 / run)):
                seen = "noisy" if run > 1 and change == "steady" and len(entries) % 2 else change
                top_score = 0.9 if defect else score * self._random.uniform(0.8, 1.2)
                readings = StoredReadings(SIDE, SIDE, top_score, 0.0, look(seed, seen, defect))
                if chance > 1 - errors or change == "black":
                    result = {"verdict": "ERROR", "detections": [], "error": "the <b>file</b> is empty"}
                    readings = StoredReadings(look=look(seed, change) if change == "black" else None)
                image = jpeg(picture(seed, change, defect)) if len(entries) % 100 == 50 else None
                origin = Origin(f"<i>{seed}.png", station=station)
                entries.append(Entry(origin, model or card(), result, 1.0, readings, image, image is not None))
        return entries[:parts]
