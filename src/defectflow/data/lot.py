"""A lot: a labelled folder on which a finished model is audited."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from defectflow.config.data import DataParams
from defectflow.data.examples import Example
from defectflow.results.data import Finding

COPY = "duplicate-image"
"""The reason for leaving out an image that has the same pixels as another."""


@dataclass(frozen=True)
class LotFile:
    """An image file of the lot, whether it is counted or not."""

    file: str
    is_readable: bool
    split: str | None
    """The split that the folder declares for it."""
    source: str | None
    """The label file that covers it."""
    reason: str | None
    """The rule that leaves it out of the figures."""
    twin: str | None
    """The identical image that is counted in its place."""


@dataclass(frozen=True)
class Lot:
    """A lot's images and labels, after the validation that training data gets. It is never split."""

    root: Path
    split: str | None
    """The one declared split that was asked for."""
    examples: list[Example]
    """The images that are counted."""
    folder: list[LotFile]
    """Every image of the folder, sorted by path, those of other splits included."""
    good_classes: tuple[str, ...]
    findings: list[Finding]

    @property
    def files(self) -> list[LotFile]:
        """The images of the lot itself."""
        return [each for each in self.folder if self.split in (None, each.split)]

    def rows(self) -> dict[str, int]:
        """Return the row in `examples` of each file that is counted, and of each copy of one."""
        own = {example.file: row for row, example in enumerate(self.examples)}
        return {each.file: own[each.twin or each.file] for each in self.files if (each.twin or each.file) in own}

    @property
    def sha256(self) -> str:
        """A digest of the counted images' pixels and labels, whatever their files are called."""
        lines = []
        for example in self.examples:
            boxes = zip(example.classes.tolist(), example.boxes.round().tolist(), example.ignored.tolist(), strict=True)
            lines.append(repr((example.digest, sorted(boxes), sorted(example.tags))))
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


@dataclass(frozen=True)
class LotSource:
    """Where a lot is, and how to read it."""

    root: Path
    params: DataParams
    split: str | None = None
    """Take only the images that the folder declares for this split."""
    ledger: Path | None = None
    """If the folder is a project's data, its splits.json, whose splits are then the declared ones."""
    spelling: tuple[str, ...] = ()
    """Class names, whose letter case and spacing the labels take on."""
    optional: tuple[str, ...] = ()
    """The classes and folders in `params` that come from the model, and that the lot may well lack."""

    def read(self) -> Lot:
        """Read the lot. The heavy imports wait until now, so that another process can be left to pay for them."""
        from defectflow.data.lot_reading import read_lot

        return read_lot(self)
