"""The ledger, `splits.json`: every image that a project has held, with its split and its last labels."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from defectflow.data.tables import CORNERS, Tables
from defectflow.errors import InputError
from defectflow.files import write_atomically

FORMAT = 1
_FIELDS = ["file", "digest", "part", "original", "home", "defective", "used", "boxes"]


@dataclass(frozen=True)
class Ledger:
    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_FIELDS))
    """The last version's images first, then those that are gone. `boxes` maps each class to box digests."""

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer Defectflow.")
            return cls(pd.DataFrame(stored["images"], columns=_FIELDS, dtype=object))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}. Restore it from git or from the last MLflow run.") from error

    def save(self, path: Path) -> None:
        """One image a line, so that git shows what changed."""
        rows = self.rows.astype(object).where(self.rows.notna(), None).to_dict("records")
        lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
        write_atomically(path, f'{{"format": {FORMAT}, "images": [\n{lines}\n]}}\n')

    @property
    def used(self) -> pd.DataFrame:
        return self.rows[self.rows.used.eq(True)]

    def class_counts(self) -> Counter[str]:
        return Counter(name for boxes in self.used.boxes for name, digests in boxes.items() for _ in digests)

    def recall(self, images: pd.DataFrame, column: str) -> "pd.Series[Any]":
        """What was recorded for each image, known by its pixels, or else by its path, part or source photo."""
        recalled = pd.Series(None, images.index, dtype=object)
        known = self.rows.assign(value=self.rows[column]).dropna(subset="value")
        known = known.sort_values("used", ascending=False, kind="stable")
        for key in ("digest", "file", "part", "original") if column == "home" else ("digest", "file"):
            values = known.dropna(subset=key).drop_duplicates(key).set_index(key).value
            recalled = recalled.where(recalled.notna(), images[key].map(values))
        return recalled

    def updated(self, tables: Tables) -> Self:
        images = tables.images[tables.images.damage.isna()]
        boxes: dict[int, dict[str, list[str]]] = {row: {} for row in images.index}
        rounded = tables.boxes[CORNERS].round().astype(int).to_numpy().tolist()
        for row, name, corners in zip(tables.boxes.image, tables.boxes["name"], rounded, strict=True):
            boxes[row].setdefault(name, []).append(hashlib.sha256(str(corners).encode()).hexdigest()[:8])
        # Only a usable label can clear an image that was once defective.
        labelled = images.source.notna() & images.fault.isna() & images.reason.ne("no-usable-box")
        rows = images.assign(
            defective=images.defective.where(labelled, self.recall(images, "defective").eq(True)),
            used=images.split.notna(),
            boxes=pd.Series(boxes, dtype=object),
        )[_FIELDS]
        gone = self.rows[~self.rows.digest.isin(rows.digest)].assign(used=False)
        return type(self)(pd.concat([rows.astype(object), gone], ignore_index=True))
