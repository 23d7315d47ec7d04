"""What `evaluate` finds: a model's figures on a lot, and how it stands against another."""

from dataclasses import dataclass
from typing import Literal

from defectflow.results.data import Finding
from defectflow.results.gate import TestFigures
from defectflow.results.research import FigureDifference

Answer = Literal["better", "worse", "not enough evidence"]


@dataclass(frozen=True)
class Bounds:
    """One-sided 95% bounds, each on the unfavourable side. None where the figure cannot be measured."""

    map50: float | None
    accuracy: float | None
    escape_rate: float | None
    overkill_rate: float | None
    review_rate: float | None
    miss_rate: dict[str, float | None]


@dataclass(frozen=True)
class Tally:
    """The numbers of images behind the rates."""

    defective: int
    good: int
    escapes: int
    false_alarms: int
    """Good images with the verdict NG or ERROR."""
    parts: int
    """Distinct parts. Near copies, and the images of one part, make one."""
    verdicts: dict[str, int]


@dataclass(frozen=True)
class Figures:
    """A model's figures on some of the lot's images."""

    test: TestFigures
    bounds: Bounds
    counts: Tally


@dataclass(frozen=True)
class FolderFigures(Figures):
    """The figures of one subfolder, with all that lies below it."""

    folder: str
    stands_out: list[str]
    """The rates that are higher here than in the rest of the lot, beyond chance."""


@dataclass(frozen=True)
class Against:
    """The paired comparison with another model or tool."""

    other: str
    sha256: str
    """Of its network, or of its file of detections."""
    answer: Answer
    """What the audited model is."""
    reasons: list[str]
    more_images: int | None
    """About how many more images would decide it, if there is not enough evidence and any number would."""
    threshold: float
    threshold_note: str
    own_figures: Figures | None
    """None if no image can be compared."""
    other_figures: Figures | None
    differences: dict[str, FigureDifference]
    """The model's figures less the other's."""
    notes: list[str]


@dataclass(frozen=True)
class AuditResult(Figures):
    """A model's figures on a whole lot, and all that qualifies them."""

    model: str
    sha256: str
    """Of its network."""
    fingerprint: str
    """Of all that decides its verdicts."""
    threshold: float
    lot: str
    lot_sha256: str
    """Of the counted images' pixels and labels, whatever their names."""
    left_out: dict[str, int]
    """The images that are not counted, by the rule that left them out."""
    learned: list[str] | None
    """The images that the model learned from, and their copies. None if its folder does not tell."""
    unseen: Figures | None
    """On the other images, if the lot has both kinds."""
    folders: list[FolderFigures]
    against: Against | None
    notes: list[str]
    findings: list[Finding]
    report: str
    table: str
