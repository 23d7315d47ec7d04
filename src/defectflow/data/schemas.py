"""The declared columns of the tables that validation works on: of images, of boxes and of tags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

Row = Mapping[str, str | int | float | bool | None]
"""One row of a table, by column."""

_DTYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64), bool: np.dtype(bool), str: np.dtype(object)}


class Stage(IntEnum):
    """A stage of validation that adds columns. They run in this order."""

    READ = 1
    SCREEN = 2
    GROUP = 3
    SPLIT = 4


class SchemaError(RuntimeError):
    """A table is not as it was declared. That is a fault of the program, never of the dataset."""


@dataclass(frozen=True)
class Column:
    """The declaration of one column."""

    name: str
    type: type
    stage: Stage
    """The stage that adds it."""
    meaning: str
    nullable: bool = False
    """Whether a cell may be empty. Only text may."""

    def fault(self, values: "pd.Series[Any]") -> str | None:
        """Say how `values` break the declaration, if they do."""
        present = values.dropna()
        if len(present) < len(values) and not self.nullable:
            return "has empty cells"
        is_mixed = self.type is str and infer_dtype(present) not in ("string", "empty")
        if is_mixed or values.dtype != _DTYPES[self.type]:
            return f"does not hold {self.type.__name__}"
        return None


class Schema:
    """The columns of a table. It builds the table, adds to it, and checks it."""

    def __init__(self, name: str, *columns: Column) -> None:
        self.name = name
        self.columns = {column.name: column for column in columns}

    def names(self, stage: Stage) -> list[str]:
        """List the columns that the table has after `stage`."""
        return [column.name for column in self.columns.values() if column.stage <= stage]

    def build(self, rows: Sequence[Row]) -> pd.DataFrame:
        """Make the table of the first stage from rows that have exactly its columns."""
        names = set(self.names(Stage.READ))
        for row in rows:
            if row.keys() != names:
                raise SchemaError(f"A row of the {self.name} table lacks or adds {sorted(row.keys() ^ names)}.")
        table = pd.DataFrame(index=pd.RangeIndex(len(rows)))
        for name in self.names(Stage.READ):
            self.add(table, name, [row[name] for row in rows])
        return table

    def add(self, table: pd.DataFrame, name: str, values: Any) -> None:
        """Give `table` the declared column `name`, with `values` in that column's type."""
        table[name] = pd.Series(values, table.index, _DTYPES[self.columns[name].type])

    def check(self, table: pd.DataFrame, stage: Stage) -> None:
        """Raise SchemaError unless `table` is exactly as declared for the end of `stage`."""
        names = self.names(stage)
        faults = [f"{name} is missing" for name in names if name not in table]
        for name in table.columns:
            fault = self.columns[name].fault(table[name]) if name in names else "is not declared"
            if fault:
                faults.append(f"{name} {fault}")
        if faults:
            raise SchemaError(f"In the {self.name} table after the stage {stage.name}, {'; '.join(faults)}.")


IMAGES = Schema(
    "images",
    Column("file", str, Stage.READ, "The image's path in the dataset, with forward slashes"),
    Column("width", int, Stage.READ, "Pixels across the upright image, or 0 if it is damaged"),
    Column("height", int, Stage.READ, "Pixels down the upright image, or 0 if it is damaged"),
    Column("bits", int, Stage.READ, "Bits per value, or 0 if it is damaged"),
    Column("digest", str, Stage.READ, "A digest of the upright pixels, or '' if it is damaged"),
    Column("damage", str, Stage.READ, "Why the image cannot be read", nullable=True),
    Column("source", str, Stage.READ, "The label file that covers the image, or else its folder/", nullable=True),
    Column("fault", str, Stage.READ, "Why that label cannot be used", nullable=True),
    Column("rival", str, Stage.READ, "Another label file, which disagrees with it", nullable=True),
    Column("stated_width", float, Stage.READ, "The width that the label states if its size is wrong, or else -1"),
    Column("stated_height", float, Stage.READ, "The height that goes with it"),
    Column("maybe_unturned", bool, Stage.READ, "Whether EXIF turns it, and the label may be of the unturned frame"),
    Column("declared", str, Stage.READ, "The latest split that the dataset declares for it", nullable=True),
    Column("also_in", str, Stage.READ, "The other splits that the dataset declares for it", nullable=True),
    Column("role", str, Stage.READ, "How it was chosen, if it was handed out for labelling", nullable=True),
    Column("awaits_review", bool, Stage.READ, "Whether its fault is only that no person has confirmed a label"),
    Column("unsorted", bool, Stage.SCREEN, "Whether it has no label, in a folder that seems to hold defective parts"),
    Column("disputed", str, Stage.SCREEN, "How its verdicts contradict each other", nullable=True),
    Column("defective", bool, Stage.SCREEN, "Whether it has a usable box or a tag of a defect class"),
    Column("reason", str, Stage.SCREEN, "The rule that leaves it out. Splitting fills in more", nullable=True),
    Column("part", str, Stage.GROUP, "The physical part or lot, by data.group_by", nullable=True),
    Column("original", str, Stage.GROUP, "The source photo of an image in a Roboflow export", nullable=True),
    Column("group", str, Stage.GROUP, "The least digest among the images that must share its split"),
    Column("home", str, Stage.SPLIT, "The split that it belongs to, even while it is left out", nullable=True),
    Column("split", str, Stage.SPLIT, "The split that uses it: its home, unless it is left out", nullable=True),
)
"""A row for each image file, sorted by path."""

BOXES = Schema(
    "boxes",
    Column("image", int, Stage.READ, "The image's row in the images table"),
    Column("file", str, Stage.READ, "The image's path"),
    Column("source", str, Stage.READ, "The label file"),
    Column("where", str, Stage.READ, "The line or object in the label file"),
    Column("name", str, Stage.READ, "The class. Screening unifies its spelling"),
    Column("ignored", bool, Stage.READ, "Whether it is marked as difficult or as a crowd"),
    Column("x0", float, Stage.READ, "The left edge"),
    Column("y0", float, Stage.READ, "The top edge"),
    Column("x1", float, Stage.READ, "The right edge"),
    Column("y1", float, Stage.READ, "The bottom edge"),
)
"""A row for each box, in the order of the images.

Edges are in pixels of the upright image. They are read as written; screening sorts and clips them, and drops rows.
"""

TAGS = Schema(
    "tags",
    Column("image", int, Stage.READ, "The image's row in the images table"),
    Column("file", str, Stage.READ, "The image's path"),
    Column("source", str, Stage.READ, "The label file, or the folder with a slash at its end"),
    Column("name", str, Stage.READ, "A verdict or a class, as it is written. After screening, a class of defect"),
)
"""A row for each word that labels an image as a whole. Screening keeps those that make it NG where no box does."""

CORNERS = ["x0", "y0", "x1", "y1"]
