"""One MLflow run: settings, metrics and files."""

import getpass
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunInfo, RunTag, ViewType
from mlflow.exceptions import MlflowException

from defectflow.errors import without_passwords
from defectflow.project import Project
from defectflow.stores.connection import artifact_root, connect, is_embedded

MODEL_FOLDER = "model"
VALIDATION_FOLDER = "validation"
VALIDATED = "validated"
"""The tag of a run that has that folder."""
PARENT = "mlflow.parentRunId"
_KIND = "mlflow.experimentKind"
_MODEL_TRAINING = "custom_model_development"
"""Without this kind, MLflow's pages take an experiment for one on generative AI."""
_TRAINING_VIEW = "?workflowType=machine_learning"
_DESCRIPTION = "mlflow.note.content"
_MAX_DESCRIPTION = 5000


@dataclass(frozen=True)
class Listing:
    id: str
    name: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    metrics: Mapping[str, float]


def list_runs(project: Project, condition: str = "", deleted_too: bool = False) -> list[Listing]:
    """The model's runs, newest first. `condition` is in MLflow's search syntax."""
    client, found, token = connect(project), [], None
    experiment = client.get_experiment_by_name(project.params.model.name)
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    while experiment:
        page = client.search_runs([experiment.experiment_id], condition, view, page_token=token)
        found += [Listing(r.info.run_id, r.info.run_name, r.data.tags, r.data.params, r.data.metrics) for r in page]
        if not (token := page.token):
            break
    return found


def close_abandoned(project: Project) -> None:
    """End the runs that this folder has left RUNNING. Call it only while no other process works there."""
    own = (
        "tags.place != ''" if is_embedded() else f"tags.place = '{project.place}'"
    )  # a folder's own file moves with it
    for listing in list_runs(project, f"{own} AND attributes.status = 'RUNNING'"):
        Run(project, listing.id).set_status("KILLED")


def active_experiment(project: Project) -> str:
    """Return the id of the model's experiment, which is made, or brought back, if need be."""
    client = connect(project)
    name = project.params.model.name
    while not (experiment := client.get_experiment_by_name(name)):
        try:
            client.create_experiment(name, artifact_root(project) if is_embedded() else None, {_KIND: _MODEL_TRAINING})
        except MlflowException:
            if not client.get_experiment_by_name(name):  # or another folder was quicker
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    if experiment.tags.get(_KIND) != _MODEL_TRAINING:
        with suppress(MlflowException):  # another folder may be setting it too
            client.set_experiment_tag(experiment.experiment_id, _KIND, _MODEL_TRAINING)
    return str(experiment.experiment_id)


def experiment_page(project: Project) -> str:
    """Return the path, in MLflow's pages, of the model's runs in the view for model training."""
    experiment = connect(project).get_experiment_by_name(project.params.model.name)
    exists = experiment is not None and experiment.lifecycle_stage == "active"
    runs = f"/{active_experiment(project)}/runs" if exists else ""
    return f"/#/experiments{runs}{_TRAINING_VIEW}"


def has_run(project: Project, run_id: str) -> bool:
    """Whether MLflow knows the run, even as a deleted one."""
    return _run_info(connect(project), run_id) is not None


def _run_info(client: MlflowClient, run_id: str) -> RunInfo | None:
    try:
        return client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def current_user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


class Run:
    def __init__(self, project: Project, run_id: str) -> None:
        self.id = run_id
        self._client = connect(project)

    @classmethod
    def start(cls, project: Project, name: str, tags: Mapping[str, str]) -> Self:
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
        if (info := _run_info(self._client, self.id)) is None:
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
        """To the file in the server's pages, if there is a server."""
        if not (server := without_passwords(self._client.tracking_uri).rstrip("/")).startswith("http"):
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
        """End with the status that the block earns."""
        self.set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to show
                if "timed out" not in str(error):  # a server that hangs would hold that error up again
                    self.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.set_status("FINISHED")

    def log_dataset(self, version: str) -> None:
        dataset = Dataset("data", version.removesuffix(".dir"), "dvc", json.dumps({"md5": version}))
        self._client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Those that are logged already are skipped, so that a resumed run can log them again."""
        known = self._client.get_run(self.id).data.params
        rows = [Param(key, str(value)) for key, value in params.items() if key not in known]
        self._client.log_batch(self.id, params=rows)

    def log_tags(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float | None], step: int = 0) -> None:
        """What was not measured is left out. Characters that MLflow refuses in a name become underscores."""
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
