"""The one path from an image to a verdict."""

import hashlib
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .card import NETWORK_FILE, Card, ModelError
from .detections import MIN_SCORE, Candidates, Detections, lowest_candidate, suppress
from .images import ChannelOrder, ImageError, ImageSource, Pixels, read_image
from .preprocess import padded, resized
from .tiles import Span, spans
from .verdict import Signals, Verdict, verdict

Network = Callable[[NDArray[np.uint8]], tuple[NDArray[np.float32], NDArray[np.float32]]]
"""Maps RGB images [B, H, W, 3] to boxes [B, N, 4] in input pixels and scores [B, N, C]."""


@dataclass(frozen=True)
class Inspection:
    verdict: Verdict
    detections: Detections
    error: str | None = None
    signals: Signals | None = None
    """What the verdict was made from. None if the image could not be read, or the network failed on it."""

    def record(self) -> dict[str, Any]:
        """The JSON form."""
        record = {"verdict": self.verdict, "detections": self.detections.records()}
        return record if self.error is None else {**record, "error": self.error}


class Inspector:
    """A model that judges images. One instance can be shared between threads."""

    def __init__(self, card: Card, network: Network) -> None:
        self.card = card
        self.network = network

    @classmethod
    def load(cls, folder: str | os.PathLike[str], threads: int | None = None) -> Self:
        """Open a model folder. One image is spread over `threads` cores, by default all of them."""
        card = Card.load(Path(folder))
        path = Path(folder) / NETWORK_FILE
        graph = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(graph).hexdigest() != card.sha256:
            if Card.load(Path(folder)) != card:  # a pull replaced the folder between the two reads
                return cls.load(folder, threads)
            raise ModelError(f"{path} is missing or does not match the checksum in its card. Pull it again.")
        return cls(card, onnx_network(graph, threads))

    def inspect(
        self, image: ImageSource, *, channels: ChannelOrder | None = None, min_score: float | None = None
    ) -> Inspection:
        """Judge a path, encoded bytes or an array. An image that cannot be judged is ERROR, never OK.

        Detections are listed from `min_score`, by default the model's threshold. It never changes the verdict.
        """
        listed = self.card.threshold if min_score is None else min_score
        floor = min(listed, self.card.threshold)
        try:
            found = suppress(self.candidates(read_image(image, channels), floor), self.card, floor)
        except ImageError as error:
            return Inspection("ERROR", Detections.none(), str(error))
        signals = Signals(found.top_defect(self.card.good_classes))
        return Inspection(verdict(signals, self.card), found.above(listed), signals=signals)

    def candidates(self, image: Pixels, floor: float = MIN_SCORE) -> Candidates:
        """All that NMS needs for the detections from the score `floor` up."""
        if (bits := 8 * image.itemsize) not in self.card.bits:
            known = " and ".join(map(str, self.card.bits))
            raise ImageError(f"the image has {bits} bits per value, but the model was trained on {known}")
        small, lowest = resized(image, self.card), lowest_candidate(floor, self.card)
        tiles = itertools.product(*(spans(length, self.card.overlap) for length in small.shape[:2]))
        boxes, scores = map(np.concatenate, zip(*(self._tile(small, y, x, lowest) for y, x in tiles), strict=True))
        size = np.array(image.shape[1::-1] * 2, np.float32)
        boxes *= size / np.array(small.shape[1::-1] * 2, np.float32)
        return Candidates(np.minimum(np.maximum(boxes, 0), size), scores, max(image.shape[:2]))

    def _tile(self, image: Pixels, y: Span, x: Span, lowest: np.float32) -> tuple[NDArray[Any], NDArray[Any]]:
        (boxes,), (scores,) = self.network(padded(image[y.start : y.end, x.start : x.end])[None])
        if not (np.isfinite(scores).all() and np.isfinite(boxes).all()):
            raise ImageError("the network's output is not a number")
        rows = np.bincount(np.flatnonzero(scores >= lowest) // scores.shape[1]).nonzero()[0]
        boxes = boxes[rows] + np.array([x.start, y.start] * 2, np.float32)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        own = ((centres >= (x.low, y.low)) & (centres <= (x.high, y.high))).all(1)
        return boxes[own], scores[rows[own]]


def onnx_network(graph: bytes, threads: int | None = None) -> Network:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda images: tuple(session.run(["boxes", "scores"], {"images": images}))
