"""The ledger, `splits.json`: every image that a project has held, with its split and its last labels."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from defectflow.config.data import DataParams
from defectflow.data.formats.entry import fold
from defectflow.data.renaming import Renaming
from defectflow.data.schemas import CORNERS
from defectflow.data.tables import Tables, tags_by_image
from defectflow.data.verdicts import defect_named
from defectflow.errors import InputError
from defectflow.files import write_atomically
from defectflow.results import JsonObject

FORMAT = 2
_FIELDS = ["file", "digest", "part", "original", "home", "defective", "used", "source", "size", "boxes", "tags"]


@dataclass(frozen=True)
class LedgerSettings:
    """The settings under which the last dataset version was read and split."""

    annotations: str | None
    split: tuple[float, ...]
    classes: dict[str, str | None]
    folder_labels: dict[str, str]


@dataclass(frozen=True)
class Ledger:
    """What a project remembers of its images from one dataset version to the next."""

    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_FIELDS))
    """The last dataset version's images first, then those that are gone.

    `source` is the label file, if there is a usable one. `boxes` maps each class to its boxes' corners in whole
    pixels of an image of `size`. `tags` lists the words that label the whole image. Both have their names as they
    are written, before `data.classes`. Rows that date from format 1 have a digest for each box, and "" for a source.
    """
    settings: LedgerSettings | None = None
    overrules_declared: bool = False
    """Whether `resplit` has put its own splits in place of those that the data declares."""
    former: "Ledger | None" = None
    """While the images are being split anew, the ledger with the splits that they had. It is not stored."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open a ledger of any format so far. Without the file, it is empty."""
        if not path.exists():
            return cls()
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer Defectflow.")
            if stored["format"] == 1:
                stored = _from_format_1(stored)
            images = [{"tags": []} | row for row in stored["images"]]
            rows = pd.DataFrame([[row[key] for key in _FIELDS] for row in images], None, _FIELDS, object)
            settings = None
            if used := stored["settings"]:
                settings = LedgerSettings(
                    used["annotations"], tuple(used["split"]), used.get("classes", {}), used.get("folder_labels", {})
                )
            return cls(rows, settings, stored["overrules_declared"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from git or from the last MLflow run.") from error

    def save(self, path: Path) -> None:
        """Write the ledger with one image a line, so that git shows what changed."""
        rows = self.rows.astype(object).where(self.rows.notna(), None).to_dict("records")
        lines = ",\n".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows)
        settings = self.settings and vars(self.settings)
        head = json.dumps({"format": FORMAT, "settings": settings, "overrules_declared": self.overrules_declared})
        write_atomically(path, f'{head[:-1]}, "images": [\n{lines}\n]}}\n')

    @property
    def used(self) -> pd.DataFrame:
        return self.rows[self.rows.used.eq(True)]

    def class_counts(self) -> Counter[str]:
        return Counter(name for boxes in self.used.boxes for name, own in boxes.items() for _ in own)

    def recall(self, images: pd.DataFrame, column: str) -> "pd.Series[Any]":
        """Look up `column` for each image, known by its pixels, or else by its path, part or source photo."""
        recalled = pd.Series(None, images.index, dtype=object)
        if images.empty or self.rows.empty:
            return recalled
        known = self.rows.assign(value=self.rows[column]).dropna(subset="value")
        known = known.sort_values("used", ascending=False, kind="stable")
        for key in ("digest", "file", "part", "original") if column == "home" else ("digest", "file"):
            values = known.dropna(subset=key).drop_duplicates(key).set_index(key).value
            recalled = recalled.where(recalled.notna(), images[key].map(values))
        return recalled

    def understood(self, renaming: Renaming, good_classes: Collection[str]) -> Self:
        """Return the ledger with its labels as a run understands them: renamed, and with only the tags that count."""
        good = set(map(fold, good_classes))
        names = {name for labels in (*self.rows.boxes, *self.rows.tags) for name in labels}
        new = {name: renaming.of_label(name) for name in names}
        defects = {name: own for name, own in new.items() if own and fold(own) not in good}
        rows = self.rows.copy()
        if any(own != name for name, own in new.items()):
            rows["boxes"] = pd.Series([_renamed(own, new) for own in self.rows.boxes], rows.index, object)
        is_boxed = [not defects.keys().isdisjoint(own) for own in self.rows.boxes]
        named = {tag: defect_named(own, ()) for tag, own in defects.items()}
        tags = [
            sorted(set(filter(None, map(named.get, own)))) if own and not boxed else []
            for own, boxed in zip(self.rows.tags, is_boxed, strict=True)
        ]
        rows["tags"] = pd.Series(tags, rows.index, object)
        rows["defective"] = [boxed or bool(own) for boxed, own in zip(is_boxed, tags, strict=True)]
        return replace(self, rows=rows)

    def without_splits(self, keep_declared: bool) -> Self:
        """Return a ledger under which every image is split anew. It remembers all else."""
        return replace(self, rows=self.rows.assign(home=None), overrules_declared=not keep_declared, former=self)

    def updated(self, tables: Tables, params: DataParams) -> Self:
        """Return the ledger after the dataset version in `tables`. Its readable images come first, in their order."""
        images = tables.images[tables.images.damage.isna()]
        boxes: dict[int, dict[str, list[list[int]]]] = {row: {} for row in images.index}
        written = tables.as_written or tables
        tags = tags_by_image(written.tags)
        rounded = written.boxes[CORNERS].round().astype(int).to_numpy().tolist()
        for row, name, corners in zip(written.boxes.image, written.boxes["name"], rounded, strict=True):
            boxes[row].setdefault(name, []).append(corners)
        # Only a usable label can clear an image that was once defective.
        is_read = images.source.notna() & images.fault.isna()
        is_usable = is_read & images.reason.ne("no-usable-box")
        rows = images.assign(
            defective=images.defective.where(is_usable, self.recall(images, "defective").eq(True)),
            used=images.split.notna(),
            source=images.source.where(is_read),
            size=pd.Series(images[["width", "height"]].to_numpy().tolist(), images.index, object),
            boxes=pd.Series(boxes, dtype=object),
            tags=pd.Series([tags.get(row, []) for row in images.index], images.index, object),
        )[_FIELDS]
        gone = self.rows[~self.rows.digest.isin(rows.digest)].assign(used=False)
        return type(self)(
            pd.concat([rows.astype(object), gone], ignore_index=True),
            LedgerSettings(params.annotations, params.split, params.classes, params.folder_labels),
            self.overrules_declared and bool(images.declared.notna().any()),
        )


def _renamed(boxes: dict[str, list[Any]], new_names: dict[str, str | None]) -> dict[str, list[Any]]:
    merged: dict[str, list[Any]] = {}
    for name, own in boxes.items():
        if new := new_names[name]:
            merged.setdefault(new, []).extend(own)
    return merged


def _from_format_1(stored: JsonObject) -> JsonObject:
    images = [row | {"source": "" if row["used"] or row["boxes"] else None, "size": None} for row in stored["images"]]
    return {"settings": None, "overrules_declared": False, "images": images}
