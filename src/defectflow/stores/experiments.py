"""A model's MLflow experiment, and the list of its runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from defectflow.project import Project
from defectflow.stores.connection import artifact_root, connect, is_embedded

_KIND = "mlflow.experimentKind"
_MODEL_TRAINING = "custom_model_development"
"""Without this kind, MLflow's pages take an experiment for one on generative AI."""
_TRAINING_VIEW = "?workflowType=machine_learning"


@dataclass(frozen=True)
class Listing:
    """What a search of the experiment says of one run."""

    id: str
    name: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    metrics: Mapping[str, float]


def list_runs(project: Project, condition: str = "", deleted_too: bool = False) -> list[Listing]:
    """Return the model's runs, newest first. `condition` is in MLflow's search syntax."""
    client = connect(project)
    experiment = client.get_experiment_by_name(project.params.model.name)
    if experiment is None:
        return []
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    page = client.search_runs([experiment.experiment_id], condition, view)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment.experiment_id], condition, view, page_token=page.token)
        runs += page
    return [Listing(r.info.run_id, r.info.run_name, r.data.tags, r.data.params, r.data.metrics) for r in runs]


def active_experiment(project: Project) -> str:
    """Return the id of the model's experiment, which is made, or brought back, if need be."""
    client = connect(project)
    name = project.params.model.name
    experiment = client.get_experiment_by_name(name)
    while experiment is None:
        try:
            client.create_experiment(name, artifact_root(project) if is_embedded() else None, {_KIND: _MODEL_TRAINING})
        except MlflowException:
            if not client.get_experiment_by_name(name):  # or another folder was quicker
                raise
        experiment = client.get_experiment_by_name(name)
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
