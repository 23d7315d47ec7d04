"""Small datasets, in every format, built by the tests themselves."""

import json
from xml.sax.saxutils import escape, quoteattr

import cv2
import numpy as np

from defectflow.config.loading import load_params
from defectflow.data.examples import Example
from defectflow.data.splits.ledger import Ledger
from defectflow.data.validation import validate
from defectflow.evaluation.predictions import Predictions
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.verdict import Signals

WIDTH, HEIGHT = 96, 64


def picture(seed, width=WIDTH, height=HEIGHT):
    """A texture that resembles no other seed's."""
    coarse = np.random.default_rng(seed).integers(40, 200, (12, 16), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix.lower(), content)[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def voc(boxes, size=(WIDTH, HEIGHT), filename="", extra=""):
    objects = "".join(
        f"\n<object><name>{escape(name)}</name>{extra}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, x0, y0, x1, y1 in boxes
    )
    head = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{objects}\n</annotation>"


def _names(labels):
    return sorted({box[0] for boxes in labels.values() for box in boxes})


def write_voc(root, labels):
    for stem, boxes in labels.items():
        write(root / f"Annotations/{stem}.xml", voc(boxes))


def write_yolo(root, labels):
    names = _names(labels)
    write(root / "classes.txt", "\n".join(names))
    for stem, boxes in labels.items():
        rows = [
            f"{names.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}"
            for name, x0, y0, x1, y1 in boxes
        ]
        write(root / f"labels/{stem}.txt", "\n".join(rows))


def write_corners(root, labels):
    for stem, boxes in labels.items():
        rows = [f"{x0} {y0} {x1} {y0} {x1} {y1} {x0} {y1} {name} 0" for name, x0, y0, x1, y1 in boxes]
        write(root / f"labelTxt/{stem}.txt", "\n".join(rows))


def write_coco(root, labels, file="coco.json"):
    names = _names(labels)
    rows = [(image, box) for image, boxes in enumerate(labels.values()) for box in boxes]
    document = {
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "images": [{"id": index, "file_name": f"{stem}.png"} for index, stem in enumerate(labels)],
        "annotations": [
            {"id": index, "image_id": image, "category_id": names.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for index, (image, (name, x0, y0, x1, y1)) in enumerate(rows)
        ],
    }
    write(root / file, json.dumps(document, indent=1, ensure_ascii=False))


def write_labelme(root, labels):
    for stem, boxes in labels.items():
        shapes = [{"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for name, *box in boxes]
        write(
            root / f"images/{stem}.json", json.dumps({"shapes": shapes, "imagePath": f"..\\old\\{stem}.png"}, indent=1)
        )


def write_cvat(root, labels):
    images = "".join(
        f'\n<image name="{stem}.png">'
        + "".join(f'\n<box label={quoteattr(n)} xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>' for n, a, b, c, d in boxes)
        + "</image>"
        for stem, boxes in labels.items()
    )
    write(root / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")


WRITERS = {
    "voc": write_voc,
    "yolo": write_yolo,
    "corners": write_corners,
    "coco": write_coco,
    "labelme": write_labelme,
    "cvat": write_cvat,
}


def write_dataset(root, labels, writer=write_voc):
    """`labels` maps a stem to rows of name, x0, y0, x1, y1. The stem seeds the picture."""
    for stem in labels:
        write(root / f"images/{stem}.png", picture(list(stem.encode())))
    writer(root, labels)
    return root


def plenty(count=30, start=0):
    """Labels for a dataset that is fit for a run: cracks, dents and good parts."""
    kinds = [[("crack", 10, 10, 40, 30)], [("dent", 50, 20, 80, 50)], []]
    return {f"p{index}": kinds[index % 3] for index in range(start, start + count)}


class History:
    """Validates versions one after another, keeping the ledger of those that pass, as a run does."""

    def __init__(self, root):
        self.root, self.ledger = root, root.parent / f"{root.name}-splits.json"

    def __call__(self, *overrides):
        dataset, ledger = validate(self.root, load_params(None, overrides), Ledger.load(self.ledger))
        if not errors(dataset):
            ledger.save(self.ledger)
        return dataset


def read(root, *overrides):
    return validate(root, load_params(None, overrides))[0]


def found(dataset, rule):
    return [finding for finding in dataset.findings if finding.rule == rule]


def errors(dataset):
    return {finding.rule for finding in dataset.findings if finding.severity == "error"}


def boxes_of(dataset):
    """In the form that `write_dataset` takes."""
    return {
        part.path.stem: sorted(
            (name, *(round(v, 2) for v in box)) for name, box in zip(part.classes, part.boxes.tolist(), strict=True)
        )
        for part in dataset.examples
    }


def part(boxes=(), group="g", ignored=(), root=None, file="x.png", size=(100, 100), bits=8):
    corners = np.array([box[1:] for box in boxes], np.float32).reshape(-1, 4)
    names, flags = np.array([box[0] for box in boxes], str), np.isin(np.arange(len(boxes)), ignored)
    return Example(root, file, group, group, *size, bits, corners, names, flags)


def detections(rows):
    """From rows of name, x0, y0, x1, y1, score."""
    rows = sorted(rows, key=lambda row: -row[5])
    corners = np.array([row[1:5] for row in rows], np.float32).reshape(-1, 4)
    return Detections(corners, np.array([row[5] for row in rows], np.float32), np.array([row[0] for row in rows], str))


def evidence(parts, rows, classes=None, threshold=0.5, good_classes=(), frame_faults=()):
    classes = classes or sorted({name for each in parts for name in each.classes.tolist()})
    card = Card(tuple(classes), 100, good_classes, threshold)
    return trial(card, rows, frame_faults).evidence(parts, good_classes)


def trial(card, rows, frame_faults=()):
    """With the runtime's verdicts on these detections. The frame check refuses the images in `frame_faults`."""
    inspections = [
        Inspection("OK", found, signals=Signals(found.top_defect(card.good_classes), "dark" * (row in frame_faults)))
        for row, found in enumerate(map(detections, rows))
    ]
    return Predictions(card, [], inspections).with_card(card)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def first_batch(parts, plan):
    from defectflow.training.batches import Batches  # torch is slow to import, and few tests need it

    return Batches(parts, plan, 0)[first_request(parts, plan)][0]


def first_request(parts, plan, epoch=0, alarms=None, calm=False):
    return next(plan.sampler(parts).requests(epoch, alarms or {}, calm))


def marked_parts(root, count=8, size=(96, 64), levels=(20, 235), dtype=np.uint8):
    """Dark images with one bright box each, but for the last, which is good."""
    parts = []
    for index in range(count):
        x, y = 6 + 7 * index, 4 + 3 * index
        image = np.full(size[::-1], levels[0], dtype)
        boxes = [("mark", x, y, x + 24, y + 20)] * (index < count - 1)
        image[y : y + 20, x : x + 24] = levels[len(boxes)]
        write(root / f"{index}.png", image)
        parts.append(part(boxes, f"g{index}", root=root, file=f"{index}.png", size=size, bits=8 * image.itemsize))
    return parts
