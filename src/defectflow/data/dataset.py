"""A validated dataset, and its file: COCO, with what validation added."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

import numpy as np

from defectflow.data.examples import Example
from defectflow.data.formats.paths import SPLITS
from defectflow.errors import InputError
from defectflow.files import write_atomically
from defectflow.results import to_json
from defectflow.results.data import DatasetSummary, Finding, by_rule

_IMAGE_FIELDS = ("width", "height", "split", "reason", "group", "digest", "bits", "part", "original")
_SOUNDLY_LABELLED = (None, "duplicate-image", "split-leak")


class CocoAnnotation(TypedDict):
    """A box as a COCO file lists it."""

    id: int
    image_id: int
    category_id: int
    bbox: list[float]
    """x, y, width, height."""
    area: float
    iscrowd: int


@dataclass(frozen=True)
class Dataset:
    """The examples of one dataset version, with their splits and what validation found."""

    examples: list[Example]
    """Every readable image, those that are left out included."""
    good_classes: tuple[str, ...]
    findings: list[Finding]

    def split(self, name: str) -> list[Example]:
        """Return the examples of the split `name`."""
        return [example for example in self.examples if example.split == name]

    def as_one_class(self) -> "Dataset":
        """Return the dataset as a class-agnostic model sees it."""
        return Dataset([example.as_one_class(self.good_classes) for example in self.examples], (), self.findings)

    def summary(self) -> DatasetSummary:
        """Count the dataset's images and boxes."""
        used = [example for example in self.examples if example.split]
        classes = Counter(name for example in self.examples for name in example.classes.tolist())
        return DatasetSummary(
            images=len(self.examples),
            good_images=sum(not example.is_defective(self.good_classes) for example in used),
            boxes=classes.total(),
            classes=dict(sorted(classes.items())),
            unboxed=dict(sorted(Counter(name for example in self.examples for name in example.tags).items())),
            splits={split: len(self.split(split)) for split in SPLITS},
            left_out=dict(Counter(example.reason for example in self.examples if example.reason)),
            findings=self.findings,
        )

    def require_no_errors(self, rules: Collection[str] | None = None) -> None:
        """Raise if any rule, or any of `rules`, found an error."""
        errors = [f for f in self.findings if f.severity == "error" and (rules is None or f.rule in rules)]
        lines = [f"{first}{f' ({len(rest)} more like it)' if rest else ''}" for first, *rest in by_rule(errors)]
        if lines:
            raise InputError("\n  ".join(["The data cannot be used as it is ('defectflow check' lists all):", *lines]))

    def save(self, path: Path) -> None:
        """Write the dataset as a COCO file."""
        names = sorted({name for example in self.examples for name in example.classes.tolist()})
        ids = {name: index for index, name in enumerate(names, 1)}
        document = {
            "info": {"good_classes": self.good_classes, "findings": to_json(self.findings)},
            "categories": [{"id": index, "name": name} for name, index in ids.items()],
            "images": [
                {
                    "id": index,
                    "file_name": example.file,
                    **{key: getattr(example, key) for key in _IMAGE_FIELDS},
                    "verdict": self._verdict(example),
                    "tags": example.tags,
                }
                for index, example in enumerate(self.examples, 1)
            ],
            "annotations": coco_annotations(self.examples, ids),
        }
        write_atomically(path, json.dumps(document, ensure_ascii=False))

    def _verdict(self, example: Example) -> str | None:
        """What the labels make of an image. One that was set aside is no good part for lack of a box."""
        if example.is_defective(self.good_classes):
            return "NG"
        return "OK" if example.reason in _SOUNDLY_LABELLED else None

    @classmethod
    def load(cls, path: Path, root: Path) -> Self:
        """Open a file that `save` wrote, with its images in `root`."""
        document = json.loads(path.read_bytes())
        names = np.array(["", *(category["name"] for category in document["categories"])])
        rows = [[a["image_id"], a["category_id"], a["iscrowd"], *a["bbox"]] for a in document["annotations"]]
        table = np.array(rows).reshape(-1, 7)
        table[:, 5:] += table[:, 3:5]
        per_image = np.split(table, np.searchsorted(table[:, 0], [image["id"] for image in document["images"][1:]]))
        examples = [
            Example(
                root,
                image["file_name"],
                boxes=own[:, 3:].astype(np.float32),
                classes=names[own[:, 1].astype(int)],
                ignored=own[:, 2] > 0,
                tags=tuple(image.get("tags", ())),
                **{key: image[key] for key in _IMAGE_FIELDS},
            )
            for image, own in zip(document["images"], per_image, strict=True)
        ]
        info = document["info"]
        return cls(examples, tuple(info["good_classes"]), [Finding(**finding) for finding in info["findings"]])


def coco_annotations(examples: list[Example], class_ids: dict[str, int]) -> list[CocoAnnotation]:
    """List the examples' boxes in COCO form. Numbers start at 1, since pycocotools scores annotation 0 as a miss."""
    rows = [
        (image, class_ids[name], [round(v, 3) for v in (x0, y0, x1 - x0, y1 - y0)], int(ignored))
        for image, example in enumerate(examples, 1)
        for name, (x0, y0, x1, y1), ignored in zip(
            example.classes.tolist(), example.boxes.tolist(), example.ignored, strict=True
        )
    ]
    return [
        {"id": index, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": crowd}
        for index, (image, label, box, crowd) in enumerate(rows, 1)
    ]
