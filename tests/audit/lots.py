"""Lots for the small model, which finds a dent in the top left corner of any image with a bright pixel."""

import json
from dataclasses import replace

from defectflow.config.loading import load_params
from defectflow.data.lot import LotSource
from defectflow.data.renaming import Renaming
from defectflow.evaluation.audited import AuditedModel
from defectflow.runtime import Card
from defectflow.steps.audit import audit_lot
from defectflow.steps.audit_against import Opponent, Rival
from tests.making import picture, write, write_coco
from tests.runtime.small_model import write_small_model

DENT = ("dent", 0, 0, 8, 8)
KINDS = {"caught": (True, 230), "escape": (True, 115), "passed": (False, 0), "alarm": (False, 140)}
"""Whether each kind of part is defective, and how bright its corner is. The model's threshold is at 127.5."""


def write_lot(root, writer=write_coco, folder="", **counts):
    """Returns the labels. A file is named after its kind."""
    labels = {}
    for kind, count in counts.items():
        is_defective, level = KINDS[kind]
        for index in range(count):
            stem = f"{folder}{kind}{index}"
            image = picture(list(stem.encode()), 32, 32) // 3
            image[:8, :8] = level
            write(root / f"images/{stem}.png", image)
            labels[stem] = [DENT] if is_defective else []
    if writer:
        writer(root, labels)
    return labels


def model_with(folder, **changes):
    replace(Card.load(write_small_model(folder)), **changes).save(folder)
    return folder


def results_file(path, rows):
    return write(path, json.dumps(rows))


def detection(image, score=0.9, category=0, bbox=(0, 0, 8, 8)):
    return {"image_id": image, "category_id": category, "bbox": list(bbox), "score": score}


def read_lot(root, *overrides, split=None):
    return LotSource(root, load_params(None, overrides).data, split).read()


def audited(folder, lot, against=None, threshold=None):
    """Audit in this process. The page goes beside the model folder."""
    renaming = Renaming({})
    model = AuditedModel(folder, (), renaming)
    rival = Rival(Opponent(against, threshold, 1), model, renaming) if against else None
    return audit_lot(model, lot, rival, folder.parent / "page.html")
