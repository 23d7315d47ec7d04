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
    keys: dict[int, str]
    """By row, the key in the name under which a part's image is handed out."""
    run_id: str | None = None

    def with_round(self, parts: Parts, specimens: list[Specimen], keys: dict[int, str]) -> Self:
        """Add the parts of a round. The rows of `keys` count from its first part."""
        moved = {len(self.parts) + row: key for row, key in keys.items()}
        return replace(self, parts=self.parts + parts, specimens=self.specimens + specimens, keys=self.keys | moved)

    def with_labels(self, labels: dict[str, Label]) -> Self:
        """Take on these labels, by key. A part that was not drawn gets none, or it would count for more than it is."""
        label = self.parts.label.copy()
        for row, key in self.keys.items():
            label[row] = labels.get(key, label[row])
        return replace(self, parts=replace(self.parts, label=label))

    def awaited(self) -> dict[str, Specimen]:
        """Return the parts whose labels are not in, by key."""
        return {key: self.specimens[row] for row, key in self.keys.items() if self.parts.label[row] == Label.AWAITED}

    def as_csv(self, versions: list[int]) -> str:
        """Return the evidence as a table with a row for each part. It holds no text that a user wrote."""
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["digest", "key", *(f"version {version}" for version in versions), "weight", "label"])
        for row, specimen in enumerate(self.specimens):
            actions = [Action(action).name.lower() for action in self.parts.actions[row]]
            label = Label(self.parts.label[row]).name.lower()
            table.writerow([specimen.digest, self.keys.get(row, ""), *actions, f"{self.parts.weight[row]:.6g}", label])
        return text.getvalue()

    def save(self, path: Path) -> None:
        specimens = [(str(each.path), each.digest, each.part) for each in self.specimens]
        facts = json.dumps([self.attempt, specimens, list(self.keys.items()), self.run_id])
        with staged(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, facts=np.frombuffer(facts.encode(), np.uint8), **vars(self.parts))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as stored:
                attempt, rows, keys, run_id = json.loads(stored["facts"].tobytes())
                parts = Parts(**{key.name: stored[key.name] for key in fields(Parts)})
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is damaged. Delete it to begin the test anew; the labels are kept.") from error
        specimens = [Specimen(Path(file), digest, part) for file, digest, part in rows]
        return cls(attempt, parts, specimens, dict(keys), run_id)
