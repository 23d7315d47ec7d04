"""Refusing another tool's boxes if they are not in COCO's form. They would miss, and it would seem worse than it is."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from defectflow.data.coco_results import CocoResults
from defectflow.data.examples import Example
from defectflow.errors import InputError
from defectflow.evaluation.matching import lies_on_a_label

_OVERHANG = 1.1  # of the image's size. A tool that does not clip its boxes stays within it
_SAMPLE = 50  # images on which other forms are tried
_LEAST_HITS = 5  # images on which another form must fit. As many of them, and of their labels, suggest a scale
_CORNERS = "seem to be two corners"

_Boxes = NDArray[np.float32]


def require_coco_boxes(results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]) -> None:
    """Raise InputError for boxes in another form. `rows` has each example's detections, highest score first."""
    if not any(map(len, rows)):
        return
    cause = _misfit_of_frames(results, examples, rows) or _misfit_of_labels(results, examples, rows)
    if cause:
        raise InputError(
            f"The boxes of {results.path} {cause}. COCO's are [left, top, width, height] in the image's pixels."
        )


def _misfit_of_frames(results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]) -> str:
    boxes = results.boxes[np.concatenate(rows)]
    sizes = np.repeat([(example.width, example.height) for example in examples], list(map(len, rows)), axis=0)
    if boxes.max() <= 2:
        return "are fractions of the image"
    if (boxes[:, 2:] > _OVERHANG * sizes).any(1).mean() <= 0.1:
        return ""
    if (boxes[:, 2:] >= 2 * boxes[:, :2]).all():
        return _CORNERS
    return "reach far outside the images, so they may be from resized ones"


def _misfit_of_labels(results: CocoResults, examples: Sequence[Example], rows: Sequence[NDArray[np.intp]]) -> str:
    """Name another form in which most images' best detection lies on a label, and twice as many as in COCO's."""
    usable = [row for row, example in enumerate(examples) if len(example.boxes) and len(rows[row])]
    sample = usable[:: len(usable) // _SAMPLE + 1]
    labelled = [examples[row] for row in sample]
    best = results.boxes[[rows[row][0] for row in sample]]

    def hits(boxes: _Boxes) -> int:
        return sum(map(lies_on_a_label, boxes, labelled))

    needed = max(2 * hits(best), len(sample) / 2, _LEAST_HITS)
    if needed > len(sample):
        return ""
    fit, cause = max(((hits(boxes), cause) for cause, boxes in _other_forms(best, labelled)), key=lambda each: each[0])
    return cause if fit >= needed else ""


def _other_forms(boxes: _Boxes, examples: Sequence[Example]) -> Iterator[tuple[str, _Boxes]]:
    """Where each example's box would be, if the file had meant it in another way."""
    sides = boxes[:, 2:] - boxes[:, :2]
    yield _CORNERS, np.hstack([boxes[:, :2], sides])
    yield "seem to be given by their centres", (boxes - np.tile(sides, 2) / 2).astype(np.float32)
    frames = np.array([(example.width, example.height) for example in examples], np.float32)
    for row, example in enumerate(examples[:_LEAST_HITS]):
        for label in example.boxes[:_LEAST_HITS]:
            scale = label[2:] / boxes[row, 2:].clip(min=1)
            for factors in (scale, scale * frames / frames[row]):  # all resized by one factor, or to one size
                yield "seem to be from resized images", boxes * np.tile(factors, 2)
