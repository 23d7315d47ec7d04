"""The history of the champion alias, and what follows from it: where a rollback goes, and what the gate may promote."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

from defectflow.results.models import Event


def moved_by_hand(previous: int | None, version: int | None, noticed: str) -> Event:
    """Return the event for a move that was made in MLflow itself, which records neither who made it nor when."""
    what = "The alias or its version was deleted" if version is None else "The alias was moved by hand"
    return Event(noticed, "moved", version, previous, "unknown", f"{what} in MLflow, at or before this time.")


def completed(recorded: Sequence[Event]) -> list[Event]:
    """Return the events with the moves by hand that lie between them. 0.1.0 did not record those."""
    events: list[Event] = []
    for event in recorded:
        # 0.1.0 wrote an event before it moved the alias, and again when it retried after a crash.
        if events and (events[-1].previous, events[-1].version) == (event.previous, event.version):
            events.pop()
        champion = last_champion(events)
        if champion != event.previous:
            events.append(moved_by_hand(champion, event.previous, event.time))
        events.append(event)
    return events


def last_champion(events: Sequence[Event]) -> int | None:
    """Return the champion that a history ends with."""
    return events[-1].version if events else None


@dataclass
class Succession:
    """The state that a history leads to."""

    line: list[int | None] = field(default_factory=list)
    """The champions that no return to an earlier one has undone, with the present one last."""
    refused: set[int | None] = field(default_factory=set)
    """The versions that a person took the alias from, and that have not had it since."""
    going_back: Event | None = None
    """The last return to an earlier champion, unless a person has chosen a new one since."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        """Play a history through, oldest event first."""
        succession = cls()
        for event in events:
            succession._apply(event)
        return succession

    def _apply(self, event: Event) -> None:
        is_removal = event.version is None
        is_chosen_again = event.action in ("moved", "approved") and not is_removal and event.version in self.line
        goes_back = event.action == "rollback" or is_chosen_again
        if goes_back or is_removal:
            self.refused.add(event.previous)
        self.refused.discard(event.version)
        if not is_removal:
            self.going_back = event if goes_back else None
        if goes_back:
            while self.line and self.line.pop() != event.version:
                pass
        self.line.append(event.version)

    def earlier_champions(self) -> list[int]:
        """Return the versions that a rollback can go to, nearest first."""
        return [version for version in reversed(self.line) if version is not None and version != self.line[-1]]

    def objection(self, version: int | None, existing: Collection[int]) -> str | None:
        """Say why only a person may make this version champion, if that is so. A new version is None."""
        if version is not None and version in self.refused:
            return f"A person withdrew version {version} as champion, so only a person can make it champion again."
        if self.line[-1:] == [None] and any(earlier in existing for earlier in self.earlier_champions()):
            return (
                "The champion was deleted in MLflow, and an earlier one still exists, so candidates are at best "
                "challengers until a person approves one."
            )
        if event := self.going_back:
            return (
                f"After the rollback to version {event.version} on {event.time[:10]}, candidates are at best "
                "challengers until a person approves one."
            )
        return None
