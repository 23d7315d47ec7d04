"""The plant's shifts, by this machine's clock, and the count of each one's verdicts."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Self, get_args

from defectflow.errors import InputError, ServiceError
from defectflow.recording.reader import Record, Search
from defectflow.runtime.records import Verdict

log = logging.getLogger("defectflow.serving")


@dataclass(frozen=True)
class Shifts:
    """The times of day at which a shift starts. Each lasts until the next one does."""

    starts: tuple[time, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read times such as "06:00,14:00,22:00" or "6, 18"."""
        starts = set()
        for word in re.split(r"[\s,;]+", text.strip(" ,;")):
            found = re.fullmatch(r"([01]?\d|2[0-4])(?:[:.]([0-5]\d))?", word)
            if not found:
                raise InputError(f"--shifts takes times of day, such as 06:00,14:00,22:00. {word!r:.30} is not one.")
            starts.add(time(int(found[1]) % 24, int(found[2] or 0)))
        return cls(tuple(sorted(starts)))

    def around(self, moment: float) -> tuple[float, float]:
        """Return the start and the end of the shift that a moment is in. All are seconds since the epoch."""
        today = datetime.fromtimestamp(moment).date()
        days = [today + timedelta(days=offset) for offset in (-1, 0, 1)]
        changes = [datetime.combine(day, start).timestamp() for day in days for start in self.starts]
        return max(each for each in changes if each <= moment), min(each for each in changes if each > moment)


@dataclass
class Tally:
    """The verdicts of one shift."""

    since: float
    """The shift's start, or the server's if the parts before that are not known."""
    until: float
    counts: Counter[Verdict] = field(default_factory=Counter)
    recalled: Counter[Verdict] = field(default_factory=Counter)
    """Those from before the server started, which its record holds."""

    @property
    def total(self) -> Counter[Verdict]:
        return self.counts + self.recalled


class ShiftCounter:
    """Counts verdicts, and starts again with each shift."""

    def __init__(self, shifts: Shifts, now: float) -> None:
        self._shifts = shifts
        self._current = Tally(now, shifts.around(now)[1])
        self._tallies = {self._current.until: self._current}

    @property
    def earlier(self) -> Tally | None:
        """The last finished shift that had any parts."""
        ends = [end for end, tally in self._tallies.items() if end < self._current.until and tally.total]
        return self._tallies[max(ends)] if ends else None

    def at(self, moment: float) -> Tally:
        """Return the tally of the shift that runs at this moment. A clock that was wrong may come back to one."""
        if not self._current.since <= moment < self._current.until:
            start, end = self._shifts.around(moment)
            self._current = self._tallies.setdefault(end, Tally(start, end))
        return self._current

    def recall(self, folder: Path, key_prefix: str) -> None:
        """Add this shift's parts with such a key from before the counting began. It may wait for a record's lock."""
        tally = self._current
        start = self._shifts.around(tally.since)[0]
        try:
            with Record(folder) as record:
                before = Search(since=start, until=tally.since, key_prefix=key_prefix)
                counts = {each: record.count(replace(before, verdicts=[each])) for each in get_args(Verdict)}
                tally.recalled = Counter(counts)
        except (InputError, ServiceError) as error:
            log.warning("The shift is counted from now on. %s", error)
        else:
            tally.since = start
