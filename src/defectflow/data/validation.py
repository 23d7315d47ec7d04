"""From a folder to a validated, split dataset: the order of the steps."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from defectflow.config.data import DataParams
from defectflow.config.schema import Params
from defectflow.data.checks.boxes import repair_boxes
from defectflow.data.checks.changes import compare_versions
from defectflow.data.checks.classes import find_good_classes, rename_classes, unify_names
from defectflow.data.checks.fitness import check_fitness
from defectflow.data.checks.images import screen_images
from defectflow.data.checks.sizes import fit_labels
from defectflow.data.checks.tags import label_by_folder, settle_tags
from defectflow.data.checks.unread import report_unread
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.schemas import CORNERS, Stage
from defectflow.data.splits.assignment import split_images
from defectflow.data.splits.groups import group_images
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables, read_tables, tags_by_image


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's collector would go through every label again and again, and find no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def validate(root: Path, params: Params, ledger: Ledger | None = None) -> tuple[Dataset, Ledger]:
    """Validate and split the dataset in `root`, without changing it.

    Faults become findings; only a folder without images raises.
    Returns the dataset, and the ledger to keep if this version is accepted.
    """
    ledger = ledger or Ledger()
    tables, good_classes = screened(root, params.data, ledger)
    split_images(tables, params.data, ledger)
    tables.check(Stage.SPLIT)

    dataset = Dataset(examples_of(tables), good_classes, tables.findings)
    check_fitness(tables, dataset.split("train"), params)
    updated = ledger.updated(tables, params.data)
    # Labels that could not be read would all look lost, and the advice to confirm that would bury the cause.
    if not any(finding.rule == "unreadable-annotations" for finding in tables.findings):
        compare_versions(ledger, updated, tables, params.data)
    return dataset, updated


def screened(root: Path, params: DataParams, ledger: Ledger) -> tuple[Tables, tuple[str, ...]]:
    """Read, screen and group the dataset in `root`. Returns its tables, not yet split, and its good classes."""
    tables = read_tables(root, params.annotations)
    tables.check(Stage.READ)

    fit_labels(tables)
    label_by_folder(tables, params)
    report_unread(tables, params)
    unify_names(tables, ledger.class_counts())
    repair_boxes(tables)
    rename_classes(tables, params.classes)
    good_classes = find_good_classes(tables, params.good_classes)
    settle_tags(tables, good_classes, params)
    screen_images(tables, good_classes, params, ledger)
    tables.check(Stage.SCREEN)

    group_images(tables, params.group_by)
    tables.check(Stage.GROUP)
    return tables, good_classes


def examples_of(tables: Tables) -> list[Example]:
    """Make an example of each readable image, from tables that have been split."""
    images = tables.images[tables.images.damage.isna()]
    boxes = tables.boxes
    corners = boxes[CORNERS].to_numpy(np.float32)
    names = np.array(boxes["name"].tolist(), np.str_)
    ignored = boxes.ignored.to_numpy()
    spans = map(slice, *(np.searchsorted(boxes.image, images.index, side) for side in ("left", "right")))
    fields = images[["file", "digest", "group", "width", "height", "bits", "split", "reason", "part", "original"]]
    tags = tags_by_image(tables.tags)
    fields = fields.astype(object).where(fields.notna(), None)
    own_tags = pd.Series([tuple(tags.get(row, ())) for row in images.index], images.index, object)
    rows = fields.assign(tags=own_tags).to_dict("records")
    return [
        Example(tables.root, boxes=corners[span], classes=names[span], ignored=ignored[span], **row)  # type: ignore[arg-type]
        for row, span in zip(rows, spans, strict=True)
    ]
