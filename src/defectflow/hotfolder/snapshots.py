"""A file as it was at one moment, and telling a new part from one that was judged already."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from defectflow.runtime.records import Verdict


class Signature(NamedTuple):
    """What changes when a file is written to, and also at some other times."""

    size: int
    modified: int
    changed: int
    """Both times are in nanoseconds."""

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def is_coarse(self) -> bool:
        """Whether the disk seems to count whole seconds, so that a second write may leave no trace."""
        return self.modified % 10**9 == 0


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The content that a file had under one signature."""

    name: str
    signature: Signature
    data: bytes
    is_final: bool
    """Whether the writer is waited for no longer, so that what cannot be decoded is ERROR."""
    error: str | None = None
    """Why there is no content."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


class Judged(NamedTuple):
    """What is remembered of the last file that was judged under a name."""

    signature: Signature
    digest: str
    verdict: Verdict

    def is_unchanged_in(self, snapshot: Snapshot) -> bool:
        """Tell whether only the file's status has changed. The same picture, written again, is another part."""
        is_rewritten = snapshot.signature.modified > self.signature.modified
        return not is_rewritten and snapshot.signature.size == self.signature.size and snapshot.digest == self.digest

    def goes_on_in(self, snapshot: Snapshot, verdict: Verdict) -> bool:
        """Tell whether the file has only gained an ending that changes nothing, such as a camera's own data."""
        size = self.signature.size
        is_longer = 0 < size < len(snapshot.data) and verdict == self.verdict
        return is_longer and hashlib.sha256(memoryview(snapshot.data)[:size]).hexdigest() == self.digest
