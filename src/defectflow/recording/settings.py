"""What a user chooses about a record."""

from dataclasses import dataclass
from pathlib import Path

LIMIT = 10 * 10**9
"""For a record that was never given one."""
SAMPLE = 0.05


@dataclass(frozen=True)
class RecordSettings:
    """Where a record lies, and which images it keeps."""

    folder: Path
    limit: int | None = None
    """The bytes that the folder may take. Images give way, and rows never do. None keeps the record's own limit."""
    sample: float = SAMPLE
    """The share of all parts whose images are kept by chance."""
