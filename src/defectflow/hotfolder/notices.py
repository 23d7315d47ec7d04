"""Learning which files may have changed: at once from the system's events, and for certain by listing the inbox.

A share sends no events, and the system drops some in a burst. So events only save time.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import watchfiles

from defectflow.hotfolder.inbox import Inbox, place_of
from defectflow.hotfolder.snapshots import Signature

log = logging.getLogger("defectflow.hotfolder")

LEAST_PAUSE = 0.2
MOST_PAUSE = 2.0
"""Seconds between two listings."""
_REST = 20  # times as long as a listing took, before the next of its kind
Tell = Callable[[Iterable[str]], None]


def follow_events(inbox: Inbox, tell: Tell, stop: threading.Event) -> None:
    """Tell of the files that the system reports, until `stop` is set."""
    while not stop.is_set():
        with suppress(Exception):  # the folder is away, or the system can watch no more. Listings still find all
            _follow_while_in_place(inbox, tell, stop)
        stop.wait(1)


def _follow_while_in_place(inbox: Inbox, tell: Tell, stop: threading.Event) -> None:
    root = inbox.folder.resolve()
    place = place_of(root)
    for changes in watchfiles.watch(
        root,
        watch_filter=None,
        debounce=10,
        step=5,
        stop_event=stop,
        rust_timeout=1000,
        yield_on_timeout=True,
        force_polling=False,
        ignore_permission_denied=True,
    ):
        names = {Path(path).relative_to(root).as_posix() for _, path in changes}
        tell(sorted(filter(inbox.accepts, names)))
        if place_of(inbox.folder) != place:
            return


def keep_listing(
    inbox: Inbox,
    settled: Callable[[str], Signature | None],
    remembered: Callable[[], Collection[str]],
    tell: Tell,
    stop: threading.Event,
) -> None:
    """Tell of the files that are new, changed or gone, until `stop` is set.

    Names are cheap to list, so a full inbox is searched for new names more often than for changed files.
    """
    next_thorough = 0.0
    pause = 0.0
    while not stop.wait(pause):
        start = time.monotonic()
        is_thorough = start >= next_thorough
        try:
            tell(_unsettled(inbox, settled, remembered(), is_thorough))
        except Exception as error:  # were this thread to end, a share's images would go unseen
            log.warning("Cannot list %s: %s. Trying on.", inbox.folder, error)
            stop.wait(MOST_PAUSE)
        rest = _REST * (time.monotonic() - start)
        if is_thorough:
            next_thorough = start + rest
        pause = min(max(rest, LEAST_PAUSE), MOST_PAUSE)


def _unsettled(
    inbox: Inbox, settled: Callable[[str], Signature | None], remembered: Collection[str], is_thorough: bool
) -> list[str]:
    """Return the names that need a look: first of the files that are there, oldest first, then of those gone."""
    gone = set(remembered)
    found = []
    seen: dict[str, str] = {}  # a file of each folder
    for name, entry in inbox.files():
        gone.discard(name)
        known = settled(name)
        if is_thorough:
            seen[name.rpartition("/")[0]] = name
        if is_thorough or known is None:
            with suppress(OSError):  # then it is gone, or it is found next time
                signature = Signature.of(entry.stat())
                if signature != known:
                    found.append((signature.modified, name))
    for name in seen.values():
        inbox.confirm(name)
    is_present = cache(inbox.is_present)
    return [*(name for _, name in sorted(found)), *(name for name in gone if is_present(name.rpartition("/")[0]))]
