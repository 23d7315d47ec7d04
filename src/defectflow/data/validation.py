"""From a folder to a validated, split dataset: the order of the steps."""

from pathlib import Path

import numpy as np

from defectflow.config.schema import Params
from defectflow.data.checks.boxes import find_good_classes, repair_boxes, unify_names
from defectflow.data.checks.changes import compare_versions
from defectflow.data.checks.fitness import check_fitness
from defectflow.data.checks.images import screen_images
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.schemas import CORNERS, Stage
from defectflow.data.splits.assignment import split_images
from defectflow.data.splits.groups import group_images
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables, read_tables


def validate(root: Path, params: Params, ledger: Ledger | None = None) -> tuple[Dataset, Ledger]:
    """Validate and split the dataset in `root`, without changing it.

    Faults become findings; only a folder without images raises.
    Returns the dataset, and the ledger to keep if this version is accepted.
    """
    ledger = ledger or Ledger()
    tables = read_tables(root, params.data.annotations)
    tables.check(Stage.READ)

    unify_names(tables, ledger.class_counts())
    good_classes = find_good_classes(tables, params.data.good_classes)
    dropped = repair_boxes(tables)
    screen_images(tables, dropped, good_classes, params.data, ledger)
    tables.check(Stage.SCREEN)

    group_images(tables, params.data.group_by)
    tables.check(Stage.GROUP)

    split_images(tables, params.data, ledger)
    tables.check(Stage.SPLIT)

    dataset = Dataset(_examples(tables), good_classes, tables.findings)
    check_fitness(tables, dataset.split("train"), params)
    updated = ledger.updated(tables, params.data)
    # Labels that could not be read would all look lost, and the advice to confirm that would bury the cause.
    if not any(finding.rule == "unreadable-annotations" for finding in tables.findings):
        compare_versions(ledger, updated, tables, params.data)
    return dataset, updated


def _examples(tables: Tables) -> list[Example]:
    images = tables.images[tables.images.damage.isna()]
    boxes = tables.boxes
    corners = boxes[CORNERS].to_numpy(np.float32)
    names = np.array(boxes["name"].tolist(), np.str_)
    ignored = boxes.ignored.to_numpy()
    spans = map(slice, *(np.searchsorted(boxes.image, images.index, side) for side in ("left", "right")))
    fields = images[["file", "digest", "group", "width", "height", "bits", "split", "reason", "part", "original"]]
    rows = fields.astype(object).where(fields.notna(), None).to_dict("records")
    return [
        Example(tables.root, boxes=corners[span], classes=names[span], ignored=ignored[span], **row)  # type: ignore[arg-type]
        for row, span in zip(rows, spans, strict=True)
    ]
