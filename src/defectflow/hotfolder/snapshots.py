"""A file as it was at one moment, and telling a new part from one that was judged already."""

import hashlib
import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from defectflow.runtime.records import Verdict

_SECOND = 10**9
_ENDING = 4096  # bytes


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
        return self.modified % _SECOND == 0

    @property
    def is_dated_ahead(self) -> bool:
        return self.modified > self.changed + _SECOND

    def shows_write_since(self, old: Self) -> bool:
        """Tell a new write from a time that was only set, as a program that copies files does at the end."""
        if self.modified < old.modified:
            return self.changed < old.changed  # only a clock that was set back does that
        was_set_ahead = self.changed != old.changed and self.is_dated_ahead and not old.is_dated_ahead
        return self.modified > old.modified and not was_set_ahead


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

    @property
    def ending(self) -> int:
        """A checksum of the last bytes, which stay the old ones while a file is being written over in place."""
        return zlib.crc32(self.data[-_ENDING:])


class Judged(NamedTuple):
    """What is remembered of the last file that was judged under a name."""

    signature: Signature
    digest: str
    verdict: Verdict
    ending: int | None = None
    """Not kept over a restart."""

    @classmethod
    def of(cls, snapshot: Snapshot, verdict: Verdict) -> Self:
        return cls(snapshot.signature, snapshot.digest, verdict, snapshot.ending)

    def is_replaced_at(self, signature: Signature) -> bool:
        """Tell whether a signature alone proves another part. A longer file may only have gained an ending."""
        size = self.signature.size
        return signature.size < size or (signature.size == size and signature.shows_write_since(self.signature))

    def is_unchanged_in(self, snapshot: Snapshot) -> bool:
        """Tell whether only the file's status has changed. The same picture, written again, is another part."""
        is_same = snapshot.signature.size == self.signature.size and snapshot.digest == self.digest
        return is_same and not self.is_replaced_at(snapshot.signature)

    def goes_on_in(self, snapshot: Snapshot) -> bool:
        """Tell whether the file has only gained an ending, such as a camera's own data."""
        size = self.signature.size
        is_longer = 0 < size < len(snapshot.data)
        return is_longer and hashlib.sha256(memoryview(snapshot.data)[:size]).hexdigest() == self.digest
