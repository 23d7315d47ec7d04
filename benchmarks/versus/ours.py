"""Our side: a new project and one `defectflow run`, with default settings apart from the time budget."""

import time
from pathlib import Path

from benchmarks.commands import defectflow, run
from benchmarks.versus.cases import Bench
from defectflow.data.dataset import Dataset
from defectflow.files import remove
from defectflow.project import Project
from defectflow.results import JsonObject
from defectflow.runtime import Card
from defectflow.stores.connection import connect
from defectflow.stores.tracking import MODEL_FOLDER


def trained(bench: Bench, minutes: float, seed: int) -> JsonObject:
    """Train ours. `seconds` is the whole process, and `test` is of the exported model, whatever the gate says."""
    name = f"ours {minutes:g} minutes seed {seed}"

    def measure() -> JsonObject:
        folder = bench.folder / name
        remove(folder)
        defectflow(Path(), "init", folder, "--data", bench.source)
        start = time.monotonic()
        result = run(folder, *bench.case.settings, f"train.minutes={minutes}", f"train.seed={seed}")
        seconds = time.monotonic() - start
        client = connect(Project.open(folder))
        model, labels = (
            Path(client.download_artifacts(result["run_id"], artifact, str(folder)))
            for artifact in (MODEL_FOLDER, "dataset.json")
        )
        if [example.split for example in Dataset.load(labels, folder).examples] != [
            example.split for example in bench.dataset.examples
        ]:
            raise SystemExit("The run did not use the split that the peer was given.")
        card = Card.load(model)
        metrics = client.get_run(result["run_id"]).data.metrics
        return {
            **{key: result[key] for key in ("outcome", "test")},
            "seconds": seconds,
            "not_training": seconds - metrics["seconds"],
            "steps": result["seconds"],
            "model": str(model),
            "input_size": card.input_size,
            "precision": card.precision,
        }

    return bench.kept(name, measure)
