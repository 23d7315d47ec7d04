"""A labelled image as training and evaluation see it, after validation."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ONE_CLASS = "defect"


@dataclass(frozen=True)
class Example:
    """A labelled image of a validated dataset."""

    root: Path
    file: str
    """Relative to `root`, with forward slashes."""
    digest: str
    """Of the upright pixels."""
    group: str
    """Shared by copies of one picture and by pictures of one physical part."""
    width: int
    height: int
    bits: int
    boxes: NDArray[np.float32]
    """[n, 4] as x0, y0, x1, y1, in pixels of the upright image."""
    classes: NDArray[np.str_]
    ignored: NDArray[np.bool_]
    """Difficult or crowd boxes: they make a part defective, but count neither for nor against AP."""
    split: str | None = None
    reason: str | None = None
    """The rule that left the image out, when it has no split."""
    part: str | None = None
    """The physical part or lot, by `data.group_by`."""
    original: str | None = None
    """The source photo of an image in a Roboflow export."""
    tags: tuple[str, ...] = ()
    """The defect classes of an NG image that has no defect box. A plain NG is `ONE_CLASS`.

    Nothing says where such an image's defects are, so no part of it is background.
    """

    @property
    def path(self) -> Path:
        return self.root / self.file

    def defect_classes(self, good_classes: Collection[str]) -> set[str]:
        """Return the classes of the image's defects, with or without boxes. A good part has none."""
        return {*self.classes.tolist(), *self.tags}.difference(good_classes)

    def is_defective(self, good_classes: Collection[str]) -> bool:
        """Tell whether the labels make the part NG, by a box or by a verdict alone."""
        return bool(self.defect_classes(good_classes))

    def as_one_class(self, good_classes: Collection[str]) -> "Example":
        """Return the example as a class-agnostic model sees it: only its defect boxes, and all of one class."""
        kept = ~np.isin(self.classes, list(good_classes))
        return replace(
            self,
            boxes=self.boxes[kept],
            classes=np.full(kept.sum(), ONE_CLASS),
            ignored=self.ignored[kept],
            tags=(ONE_CLASS,) if self.tags else (),
        )
