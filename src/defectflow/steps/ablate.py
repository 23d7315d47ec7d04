"""The steps of an ablation: each recipe and seed is a trial. Results are kept, so an interrupted one goes on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from defectflow.files import write_atomically
from defectflow.project import digest
from defectflow.report import ablation
from defectflow.steps import trials
from defectflow.steps.job import Job
from defectflow.stores.tracking import Run


class Ablation:
    def __init__(self, job: Job, parent: Run, entries: Sequence[str], seeds: int) -> None:
        self._job, self._parent = job, parent
        self._rows = {digest(entry, offset): (entry, offset) for offset in range(seeds) for entry in entries}
        self._waiting = [key for key in self._rows if not (job.folder / f"{key}.json").exists()]

    def next_order(self) -> trials.TrialSpec | None:
        if not self._waiting:
            return None
        entry, offset = self._rows[key := self._waiting.pop(0)]
        project = self._job.project.with_recipe(entry)
        project = project.changed({"train.seed": (seed := project.params.train.seed + offset)})
        return trials.order(replace(self._job, project=project), self._parent, f"{entry}-seed{seed}", key)

    def take(self, order: trials.TrialSpec, result: Callable[[], dict[str, Any]]) -> None:
        record = {"recipe": self._rows[order.key][0], **result()}
        write_atomically(self._job.folder / f"{order.key}.json", json.dumps(record))

    def summarise(self) -> dict[str, Any]:
        job, parent = self._job, self._parent
        results = [json.loads((job.folder / f"{key}.json").read_bytes()) for key in self._rows]
        rows = ablation.summarise(results)
        files = {
            "html": ablation.page(rows, results, job.dataset_hash, trials.SCORE),
            "csv": ablation.spreadsheet(rows),
        }
        paths = {kind: job.project.state / "reports" / f"ablation-{parent.id[:8]}.{kind}" for kind in files}
        for kind, text in files.items():
            write_atomically(paths[kind], text)
            parent.log_text(text, f"ablation.{kind}")
        return {
            "dataset": job.dataset_hash,
            "run_id": parent.id,
            "report": str(paths["html"]),
            "table": str(paths["csv"]),
            "rows": rows,
        }
