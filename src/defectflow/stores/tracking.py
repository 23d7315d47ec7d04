"""One MLflow run: settings, metrics and files."""

import getpass
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException

from defectflow.errors import without_passwords
from defectflow.project import Project
from defectflow.results import JsonObject
from defectflow.stores.connection import connect, is_embedded
from defectflow.stores.experiments import active_experiment, list_runs

MODEL_FOLDER = "model"
VALIDATION_FOLDER = "validation"
VALIDATED = "validated"
"""The tag of a run that has that folder."""
PARENT = "mlflow.parentRunId"
_DESCRIPTION = "mlflow.note.content"
_MAX_DESCRIPTION = 5000


def close_abandoned(project: Project) -> None:
    """End the runs that this folder has left RUNNING. Call it only while no other process works there."""
    # A folder's own database moves with it, so all runs there are its own.
    own = "tags.place != ''" if is_embedded() else f"tags.place = '{project.place}'"
    for listing in list_runs(project, f"{own} AND attributes.status = 'RUNNING'"):
        Run(project, listing.id).set_status("KILLED")


def has_run(project: Project, run_id: str) -> bool:
    """Tell whether MLflow knows the run, even as a deleted one."""
    return _run_info(connect(project), run_id) is not None


def _run_info(client: MlflowClient, run_id: str) -> RunInfo | None:
    try:
        return client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def current_user() -> str:
    """Return the name of the person at work, for runs and the champion's history."""
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


class Run:
    """An MLflow run, to log to and to read from."""

    def __init__(self, project: Project, run_id: str) -> None:
        self.id = run_id
        self._client = connect(project)

    @classmethod
    def start(cls, project: Project, name: str, tags: Mapping[str, str]) -> Self:
        """Start a run in the model's experiment, named after `name` and the time."""
        about = {
            "place": project.place,
            "mlflow.user": current_user(),
            "mlflow.source.name": "defectflow",
            "mlflow.source.type": "LOCAL",
            _DESCRIPTION: _as_markdown(f"{project.params.model.name}: {name}"),
        }
        run_name = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        run = connect(project).create_run(active_experiment(project), tags={**tags, **about}, run_name=run_name)
        return cls(project, run.info.run_id)

    def revive(self) -> bool:
        """Bring the run back if it was deleted. Returns false if `mlflow gc` has removed it for good."""
        info = _run_info(self._client, self.id)
        if info is None:
            return False
        if info.lifecycle_stage == "deleted":
            if self._client.get_experiment(info.experiment_id).lifecycle_stage == "deleted":
                self._client.restore_experiment(info.experiment_id)
            else:
                self._client.restore_run(self.id)
        return True

    def describe(self, name: str, paragraphs: Sequence[str]) -> None:
        """Rename the run, with its starting time kept, and describe it in plain text."""
        started = time.localtime(self._client.get_run(self.id).info.start_time / 1000)
        self._client.update_run(self.id, name=f"{name}-{time.strftime('%Y%m%d-%H%M%S', started)}")
        self.log_tags({_DESCRIPTION: "\n\n".join(map(_as_markdown, paragraphs))[:_MAX_DESCRIPTION]})

    def link(self, artifact: str) -> str | None:
        """Return the address of one of the run's files in the server's pages, or None without a server."""
        server = without_passwords(self._client.tracking_uri).rstrip("/")
        if not server.startswith("http"):
            return None
        experiment = self._client.get_run(self.id).info.experiment_id
        return f"{server}/#/experiments/{experiment}/runs/{self.id}/artifacts/{artifact}"

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark the run as running during the block, and then as finished, failed or killed."""
        self.set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to show
                if "timed out" not in str(error):  # a server that hangs would hold that error up again
                    self.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.set_status("FINISHED")

    def log_dataset(self, dataset_hash: str) -> None:
        dataset = Dataset("data", dataset_hash.removesuffix(".dir"), "dvc", json.dumps({"md5": dataset_hash}))
        self._client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_params(self, params: JsonObject) -> None:
        """Log settings as parameters. Those that are logged already are skipped, as in a resumed run."""
        known = self._client.get_run(self.id).data.params
        rows = [Param(key, str(value)) for key, value in params.items() if key not in known]
        self._client.log_batch(self.id, params=rows)

    def log_tags(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float | None], step: int = 0) -> None:
        """Log the figures that were measured. Characters that MLflow refuses in a name become underscores."""
        now = int(time.time() * 1000)
        rows = [
            Metric(re.sub(r"[^\w\- ]", "_", key)[:250], value, now, step)
            for key, value in metrics.items()
            if value is not None
        ]
        self._client.log_batch(self.id, metrics=rows)

    def last_step(self, metric: str) -> int:
        return max(self.history(metric), default=0)

    def history(self, metric: str) -> dict[int, float]:
        return {point.step: point.value for point in self._client.get_metric_history(self.id, metric)}

    def log_files(self, *files: Path, folder: str | None = None) -> None:
        for file in files:
            self._client.log_artifact(self.id, str(file), folder)

    def log_folder(self, folder: Path, name: str) -> None:
        self._client.log_artifacts(self.id, str(folder), name)

    def download(self, artifact: str, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        return Path(self._client.download_artifacts(self.id, artifact, str(folder)))

    def log_text(self, text: str, name: str) -> None:
        self._client.log_text(self.id, text, name)


def _as_markdown(text: str) -> str:
    """A class name must not become a link or a picture."""
    return re.sub(r"[\\`*_\[\]<>&#|~@]|:(?=//)|(?<=www)\.", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split()))
