"""The one path from an image to a verdict."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .card import ANOMALY_FILE, NETWORK_FILE, Card, ModelError
from .detections import MIN_SCORE, Candidates, Detections, lowest_candidate, suppress
from .frames import FrameCheck, distances
from .heat import Heat, HeatNetwork, anomalies
from .images import ChannelOrder, ImageError, ImageSource, Pixels, read_image
from .likeness import Description, describe
from .measures import Floats, Survey, regions_touched, survey
from .preprocess import STRIDE, padded, resized
from .readings import Readings
from .sessions import Network as Network
from .sessions import onnx_heat_network
from .sessions import onnx_network as onnx_network
from .tiles import Span, spans
from .verdict import Inspection as Inspection
from .verdict import judge


class Observation(NamedTuple):
    """What a model sees in an image, for fitting its frame check."""

    defects: Floats
    """The boxes [n, 4] of the defects that it detects."""
    descriptions: dict[str, Description]


class _Outputs(NamedTuple):
    """What the network gave for one image, or for one tile of it."""

    boxes: Floats
    scores: Floats
    features: Floats
    """Empty if the network gives none."""
    top_score: float
    """Of any defect class, however low."""


class _Findings(NamedTuple):
    """What the networks found in one image."""

    detected: Detections
    anomalies: Detections
    features: Floats
    """For the frame check: the detector's, if there is one."""
    top_score: float = 0.0
    """Also the detector's, if there is one."""

    def everything(self) -> Detections:
        if not (len(self.detected) and len(self.anomalies)):
            return self.anomalies if len(self.anomalies) else self.detected
        pairs = zip(vars(self.detected).values(), vars(self.anomalies).values(), strict=True)
        joined = Detections(*(np.concatenate(pair) for pair in pairs))
        return joined[np.argsort(-joined.scores, kind="stable")]


class _RefusedFrameError(Exception):
    """Nothing could be recognised in a frame, so the network is not asked."""

    def __init__(self, fault: str, surveyed: Survey | None = None) -> None:
        super().__init__(fault)
        self.readings = Readings(surveyed)


class Inspector:
    """A model that judges images. One instance can be shared between threads.

    It has a detector's `network`, a `heat` network that scores patches, or both.
    """

    def __init__(self, card: Card, network: Network | None, heat: HeatNetwork | None = None) -> None:
        self.card = card
        self.network = network
        self.heat = heat
        self._check = None if card.frame_check is None else FrameCheck.from_json(card.frame_check)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], threads: int | None = None) -> Self:
        """Open a model folder. One image is spread over `threads` cores, by default all of them."""
        card = Card.load(Path(folder))
        checksums = {NETWORK_FILE: card.sha256} | ({ANOMALY_FILE: card.anomaly_sha256} if card.anomaly_size else {})
        graphs = {}
        for name, checksum in checksums.items():
            path = Path(folder) / name
            graphs[name] = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(graphs[name]).hexdigest() != checksum:
                if Card.load(Path(folder)) != card:  # a pull replaced the folder between the two reads
                    return cls.load(folder, threads)
                raise ModelError(f"{path} is missing or does not match the checksum in its card. Pull it again.")
        try:
            inspector = cls.of_graphs(card, graphs, threads)
            inspector._try_networks()
        except Exception as error:  # ONNX Runtime's errors have no common class
            raise ModelError(f"The model in {folder} cannot be used: {error}") from error
        return inspector

    @classmethod
    def of_graphs(cls, card: Card, graphs: Mapping[str, bytes], threads: int | None = None) -> Self:
        """Make an inspector of a model's ONNX files, by their names."""
        if not card.finds_classes:
            return cls(card, None, onnx_heat_network(graphs[NETWORK_FILE], threads))
        if ANOMALY_FILE not in graphs:
            return cls(card, onnx_network(graphs[NETWORK_FILE], threads))
        detector = onnx_network(graphs[NETWORK_FILE], threads, takes_turns=True)
        return cls(card, detector, onnx_heat_network(graphs[ANOMALY_FILE], threads, takes_turns=True))

    def _try_networks(self) -> None:
        """Raise unless the networks run, and give what the card describes."""
        blank = np.zeros((2 * STRIDE, 2 * STRIDE, 3), np.uint8)
        features = [self.heat(blank).features[None]] if self.heat else []
        classes = len(features)
        if self.network:
            boxes, scores, *features = self.network(blank[None])
            if not (np.isfinite(scores).all() and np.isfinite(boxes).all()):
                raise ModelError("its network's output is not a number.")
            classes += scores.shape[2]
        if classes != len(self.card.classes):
            raise ModelError(f"its card names {len(self.card.classes)} classes, but its network has {classes}.")
        if self._check and [each.shape[1] for each in features] != [self._check.features]:
            raise ModelError("its card's frame check was fitted to another network.")

    def inspect(
        self,
        image: ImageSource,
        *,
        channels: ChannelOrder | None = None,
        min_score: float | None = None,
        for_record: bool = False,
    ) -> Inspection:
        """Judge a path, encoded bytes or an array. An image that cannot be judged is ERROR, never OK.

        Detections are listed from `min_score`, by default the model's threshold. It never changes the verdict.
        With `for_record`, the frame is surveyed even by a model that has no frame check.
        """
        floor = min(self.card.lowest_score, 1.0 if min_score is None else min_score)
        try:
            pixels = read_image(image, channels, self._refuse_size if self._check else None)
            found, fault, readings = self._examine(pixels, floor, for_record)
        except _RefusedFrameError as refusal:
            return replace(judge(Detections.none(), self.card, None, str(refusal)), readings=refusal.readings)
        except ImageError as error:
            return Inspection("ERROR", Detections.none(), str(error))
        inspection = judge(found, self.card, (pixels.shape[1], pixels.shape[0]), fault, min_score)
        return replace(inspection, readings=readings)

    def heat_map(self, image: ImageSource, *, channels: ChannelOrder | None = None) -> Floats | None:
        """Return the score [h, w] of each patch of the upright image, from 0 to 1. A detector alone has none."""
        if self.heat is None:
            return None
        pixels = read_image(image, channels)
        return self._heat_of(self.heat, pixels, self._input(pixels)).map

    def candidates(self, image: Pixels, floor: float = MIN_SCORE) -> Candidates:
        """Return all that NMS needs for the detections from the score `floor` up. The frame is not checked."""
        height, width = image.shape[:2]
        return self._run(self._input(image), width, height, floor)[0]

    def observe(self, small: Pixels, surveyed: Survey, *, middle_only: bool = False) -> Observation:
        """Detect defects in an 8-bit image at the input size, and describe it for the frame check.

        With `middle_only`, a tiled image is searched only in the tile that its features come from.
        """
        height, width = small.shape[:2]
        found = self._find(small, small, self.card.threshold, middle_only)
        defects = self._defect_boxes(found)
        return Observation(defects, describe(surveyed, found.features, regions_touched(defects, width, height)))

    def _defect_boxes(self, found: _Findings) -> Floats:
        own = found.detected if self.network else found.anomalies
        return own.above(self.card.threshold).defects(self.card.good_classes).boxes

    def _refuse_size(self, width: int, height: int) -> None:
        fault = self._check.refusal(width, height) if self._check else None
        if fault:
            raise _RefusedFrameError(fault)

    def _input(self, image: Pixels) -> Pixels:
        bits = 8 * image.itemsize
        if bits not in self.card.bits:
            known = " and ".join(map(str, self.card.bits))
            raise ImageError(f"the image has {bits} bits per value, but the model was trained on {known}")
        return resized(image, self.card)

    def _examine(self, image: Pixels, floor: float, for_record: bool) -> tuple[Detections, str | None, Readings]:
        """Return the detections, the frame's fault if it has one, and the readings."""
        small = self._input(image)
        if self._check is None:
            found = self._find(image, small, floor)
            return found.everything(), None, Readings(survey(small) if for_record else None, found.top_score)
        surveyed = survey(small)
        if fault := self._check.emptiness(surveyed.measures):
            raise _RefusedFrameError(fault, surveyed)
        height, width = image.shape[:2]
        found = self._find(image, small, floor)
        descriptions = describe(surveyed, found.features, regions_touched(self._defect_boxes(found), width, height))
        unlikeness = distances(self._check.mixtures, descriptions)
        readings = Readings(surveyed, found.top_score, unlikeness["features"])
        wrong_size = self._check.size_fault(width, height)
        fault = wrong_size or self._check.picture_fault(surveyed.measures, unlikeness)
        if fault and self.heat and (wrong_size or self._check.is_camera_failure(surveyed.measures, descriptions)):
            # Any such frame is unlike the good parts, which says nothing of the part.
            return found.detected, fault, readings
        return found.everything(), fault, readings

    def _find(self, image: Pixels, small: Pixels, floor: float, middle_only: bool = False) -> _Findings:
        """Run each network on an image, of which `small` is the copy at the input size."""
        height, width = image.shape[:2]
        found = _Findings(Detections.none(), Detections.none(), np.empty(0, np.float32))
        if self.heat:
            heat = self._heat_of(self.heat, image, small)
            spots = anomalies(heat.map, width, height, max(floor, MIN_SCORE), self.card.max_per_class, self.card.rules)
            found = found._replace(anomalies=spots, features=heat.features, top_score=float(heat.map.max()))
        if self.network:
            candidates, features, top_score = self._run(small, width, height, floor, middle_only)
            found = found._replace(
                detected=suppress(candidates, self.card, floor), features=features, top_score=top_score
            )
        return found

    def _heat_of(self, network: HeatNetwork, image: Pixels, small: Pixels) -> Heat:
        size = self.card.anomaly_size
        return network(resized(image, replace(self.card, input_size=size)) if size else small)

    def _run(
        self, small: Pixels, width: int, height: int, floor: float, middle_only: bool = False
    ) -> tuple[Candidates, Floats, float]:
        """Run the network tile by tile.

        Return its candidates at the given size, the middle tile's features, and the top score of any defect.
        """
        lowest = lowest_candidate(floor, self.card)
        rows, columns = (list(spans(length, self.card.overlap)) for length in small.shape[:2])
        middle = (rows[(len(rows) - 1) // 2], columns[(len(columns) - 1) // 2])
        places = [middle] if middle_only else list(itertools.product(rows, columns))
        tiles = [self._tile(small, y, x, lowest) for y, x in places]
        corner = np.array([width, height] * 2, np.float32)
        boxes = np.concatenate([tile.boxes for tile in tiles])
        boxes *= np.divide(corner, small.shape[1::-1] * 2, dtype=np.float32)
        scores = np.concatenate([tile.scores for tile in tiles])
        candidates = Candidates(np.minimum(np.maximum(boxes, 0), corner), scores, max(width, height))
        return candidates, tiles[places.index(middle)].features, max(tile.top_score for tile in tiles)

    def _tile(self, image: Pixels, y: Span, x: Span, lowest: np.float32) -> _Outputs:
        if self.network is None:
            raise ModelError(f"A {self.card.kind} model has no detector.")
        outputs = self.network(padded(image[y.start : y.end, x.start : x.end])[None])
        if not all(np.isfinite(each).all() for each in outputs):
            raise ImageError("the network's output is not a number")
        boxes, scores, *features = (each[0] for each in outputs)
        rows = np.bincount(np.flatnonzero(scores >= lowest) // scores.shape[1]).nonzero()[0]
        boxes = boxes[rows] + np.array([x.start, y.start] * 2, np.float32)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        own = ((centres >= (x.low, y.low)) & (centres <= (x.high, y.high))).all(1)
        top_score = self._top_defect_score(scores)
        return _Outputs(boxes[own], scores[rows[own]], features[0] if features else np.empty(0, np.float32), top_score)

    def _top_defect_score(self, scores: Floats) -> float:
        good = self.card.good_classes
        if good:
            scores = scores[:, [name not in good for name in self.card.classes[: scores.shape[1]]]]
        return float(scores.max(initial=0))
