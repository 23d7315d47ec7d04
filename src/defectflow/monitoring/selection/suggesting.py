"""From a model and a source to a handout of suggested images: the order of the steps."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from defectflow.data.handout.folder import write_handout
from defectflow.data.handout.items import IMAGES_FOLDER, Item, Tool, label_of
from defectflow.data.learned import Learned
from defectflow.errors import InputError
from defectflow.monitoring.selection.assessment import Assessment, assess
from defectflow.monitoring.selection.choice import Pick, choose
from defectflow.monitoring.selection.pool import Pool
from defectflow.results.suggestions import Prelabel, Suggestion, Suggestions
from defectflow.runtime import Card, Detections, Inspector
from defectflow.runtime.batch import inspect_each

Progress = Callable[[Iterator[Assessment | None]], Iterable[Assessment | None]]
"""Passes on what each photo gave, and may show how far it has come."""


def suggest(model: Path, pool: Pool, out: Path, count: int, tool: Tool, progress: Progress = iter) -> Suggestions:
    """Pick up to `count` of a pool's images, and write them to `out` with the model's boxes as pre-labels."""
    inspector = Inspector.load(model, threads=1)
    card = inspector.card
    learned = Learned.load(model) or Learned([])
    usable = [each for each in progress(inspect_each(partial(assess, inspector), pool.photos)) if each]
    known = learned.among(each.digest for each in usable)
    fresh = [each for each in usable if each.digest not in known]
    if not fresh:
        raise InputError(
            f"There is nothing to label: of {len(pool.photos):,} images, the model has learned from {len(usable):,}, "
            f"and {len(pool.photos) - len(usable):,} are damaged or blank."
        )
    picks = choose(fresh, count, card.sha256)
    classes = [label_of(name, card) for name in card.classes]
    items = [_item(pick, card) for pick in picks]
    names = write_handout(out, items, classes, tool, card.rules.required)
    return Suggestions(
        folder=out,
        format=tool,
        images=len(pool.photos),
        beyond_pool=pool.beyond,
        unusable=len(pool.photos) - len(usable),
        learned=len(usable) - len(fresh),
        picks=[
            Suggestion(f"{IMAGES_FOLDER}/{name}", item.path, item.role, pick.reasons, item.prelabels)
            for name, item, pick in zip(names, items, picks, strict=True)
        ],
    )


def _item(pick: Pick, card: Card) -> Item:
    photo = pick.image.photo
    return Item(photo.path, pick.role, photo.name, tuple(_prelabels(pick.image.found, card)))


def _prelabels(found: Detections, card: Card) -> Iterator[Prelabel]:
    corners = np.round(found.boxes).astype(int).tolist()
    for name, (x0, y0, x1, y1), score in zip(found.classes.tolist(), corners, found.scores.tolist(), strict=True):
        if x0 < x1 and y0 < y1:
            yield Prelabel(label_of(name, card), (x0, y0, x1, y1), round(score, 2))
