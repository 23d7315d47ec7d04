"""What a user chooses about a record."""

from dataclasses import dataclass
from pathlib import Path

LIMIT = 10 * 10**9
SAMPLE = 0.05


@dataclass(frozen=True)
class RecordSettings:
    """Where a record lies, and which images it keeps."""

    folder: Path
    limit: int = LIMIT
    """The bytes that the folder may take. Images give way, and rows never do."""
    sample: float = SAMPLE
    """The share of all parts whose images are kept by chance."""
    seed: int | None = None
