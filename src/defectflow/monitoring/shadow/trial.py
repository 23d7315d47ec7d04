"""A shadow test between two calls, and its file."""

import csv
import io
import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from defectflow.errors import InputError
from defectflow.files import staged
from defectflow.monitoring.shadow.parts import Action, Label, Parts
from defectflow.monitoring.shadow.pool import Specimen


@dataclass(frozen=True)
class ShadowTrial:
    """All that a shadow test of one challenger against one champion has gone through."""

    attempt: int
    parts: Parts
    specimens: list[Specimen]
    """One for each of `parts`."""
    run_id: str | None = None
    relabelled: frozenset[int] = frozenset()
    """The rows whose labels were changed after a look had counted them."""

    def with_round(self, parts: Parts, specimens: list[Specimen]) -> Self:
        return replace(self, parts=self.parts + parts, specimens=self.specimens + specimens)

    def with_labels(self, labels: dict[str, Label]) -> Self:
        """Take on these labels, by key. A part that was not drawn gets none, or it would count for more than it is."""
        label = self.parts.label.copy()
        for row in np.flatnonzero(self.parts.asked):
            label[row] = labels.get(self.specimens[row].key, label[row])
        changed = np.flatnonzero((label != self.parts.label) & (self.parts.label != Label.AWAITED))
        return replace(self, parts=replace(self.parts, label=label), relabelled=self.relabelled.union(changed.tolist()))

    def awaited(self) -> list[Specimen]:
        """Return the parts whose labels are not in."""
        return [self.specimens[row] for row in np.flatnonzero(self.parts.label == Label.AWAITED)]

    def as_csv(self, versions: list[int]) -> str:
        """Return the evidence as a table with a row for each part. It holds no text that a user wrote."""
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["digest", "key", *(f"version {each}" for each in versions), "weight", "label", "relabelled"])
        for row, specimen in enumerate(self.specimens):
            actions = [Action(action).name.lower() for action in self.parts.actions[row]]
            label = Label(self.parts.label[row]).name.lower()
            weight = f"{self.parts.weight[row]:.6g}"
            table.writerow([specimen.digest, specimen.key, *actions, weight, label, int(row in self.relabelled)])
        return text.getvalue()

    def save(self, path: Path) -> None:
        specimens = [(str(each.path), each.digest, each.part, each.key) for each in self.specimens]
        facts = json.dumps([self.attempt, specimens, self.run_id, sorted(self.relabelled)])
        with staged(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, facts=np.frombuffer(facts.encode(), np.uint8), **vars(self.parts))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as stored:
                attempt, rows, run_id, relabelled = json.loads(stored["facts"].tobytes())
                parts = Parts(**{key.name: stored[key.name] for key in fields(Parts)})
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is damaged. Delete it to begin the test anew; the labels are kept.") from error
        specimens = [Specimen(Path(file), *others) for file, *others in rows]
        return cls(attempt, parts, specimens, run_id, frozenset(relabelled))
