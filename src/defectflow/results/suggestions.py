"""What `suggest` reports."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Prelabel:
    """A box that a model proposes."""

    name: str
    box: tuple[int, ...]
    """x0, y0, x1, y1, in whole pixels of the upright image, which no tool's rounding changes."""
    score: float


@dataclass(frozen=True)
class Suggestion:
    """An image that is worth labelling."""

    file: str
    """Relative to the handout's folder."""
    source: Path
    role: str
    """Either `hard`, which goes to training, or `random`, which may go to any split."""
    reasons: list[str]
    prelabels: tuple[Prelabel, ...]


@dataclass(frozen=True)
class Suggestions:
    """A handout, and what it was chosen from."""

    folder: Path
    format: str
    images: int
    """Those that were looked at."""
    beyond_pool: int
    """Those that the source holds besides."""
    unusable: int
    """Damaged, blank or mere noise."""
    learned: int
    """Passed over, since the model was trained or validated on them."""
    picks: list[Suggestion]
    page: Path | None = None
