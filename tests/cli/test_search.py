import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import cloudpickle
import pytest
import yaml
from distributed import Client

from tests.cli.commands import (
    COMMAND,
    background,
    children_of,
    defectflow,
    execute,
    free_port,
    mlflow_of,
    sets,
    wait_until,
)
from tests.cli.conftest import HOSTILE

SHORT = ("train.epochs=3", "train.input_size=96", "search.share=0.5", "search.pruning=false")


def test_a_run_searches_first_and_its_runs_can_be_compared(project, first_run, page):
    space = "search.space={learning_rate: {low: 0.003, high: 0.01}, nms_iou: [0.3, 0.6]}"
    longer = ("train.epochs=10", "train.input_size=128", "gate.min_map50=1")
    result = defectflow(project, "run", "--json", *sets(*SHORT, *longer, space, "search.trials=3"), code=3).json
    found, client = result["search"], mlflow_of(project)
    assert [(trial["origin"], trial["state"]) for trial in found["trials"]] == [
        (origin, "complete") for origin in ("current", "champion", "drawn")
    ]
    assert found["trials"][1]["params"]["train.input_size"] is None, "the champion's own"
    assert found["best"]["value"] == max(trial["value"] for trial in found["trials"])

    current, _, drawn = children = children_of(client, found["run_id"])
    assert not any(key.startswith("test") for run in children for key in run.data.metrics)
    for run, trial in zip(children, found["trials"], strict=True):
        assert run.data.params["train.learning_rate"] == str(trial["params"]["train.learning_rate"])
        rates = [point.value for point in client.get_metric_history(run.info.run_id, "learning_rate")]
        assert 0.1 < max(rates) / trial["params"]["train.learning_rate"] <= 1 and len(rates) == 5
    assert current.data.metrics["loss"] != drawn.data.metrics["loss"], "the rate alone gives other weights"
    gated = client.get_run(result["run_id"]).data
    assert all(gated.params[key] == str(value) for key, value in found["best"]["params"].items())
    assert gated.params["train.epochs"] == "10"
    registered = {version.run_id for version in client.search_model_versions()}
    assert registered <= {first_run[1]["run_id"], result["run_id"]}, "no trial becomes a version"
    assert (yaml.safe_load(found["lines"]) or {}).items() <= found["best"]["params"].items()
    page.goto(Path(found["report"]).as_uri())
    assert page.locator("#trials tbody tr").count() == 3 and page.locator("img").count() == 2

    compared = defectflow(project, "compare", "champion", current.info.run_name, drawn.info.run_id[:8], "--json").json
    first, second, _ = compared["runs"]
    assert compared["comparable"] and first["run_id"] == first_run[1]["run_id"]
    assert set(first["settings"]) == {"train.epochs", "train.input_size", "train.learning_rate", "plan.input_size"}
    assert second["figures"]["map50"] == pytest.approx(found["trials"][0]["value"])
    change = second["differences"]["map50"]
    assert change["low"] < change["value"] == pytest.approx(second["figures"]["map50"] - first["figures"]["map50"])
    assert change["high"] < 0, "5 epochs are worse than 14"
    page.goto(Path(compared["report"]).as_uri())
    assert f"AP50 {HOSTILE}" in page.inner_text("#figures") and page.locator("img").count() == 3
    pictures = [file.path for file in client.list_artifacts(first["run_id"], "validation")]
    assert "validation/example-1.jpg" in pictures and client.get_run(first["run_id"]).inputs.dataset_inputs


def test_a_crashed_trial_fails_alone(project):
    """After the current settings and the champion's, the one drawn trial runs out of memory."""
    crash = "import sys, torch; from defectflow.cli.main import main; from defectflow.training import trainer as t\n"
    crash += "step = t.Trainer.step\n"
    crash += "t.Trainer.step = lambda s, *a: step(s, *a) if s.plan.recipe.zoom != 2 else torch.empty(2**60)\nmain()"
    settings = sets("train.epochs=1", "search.trials=3", "search.space={zoom: [2]}", "train.input_size=64")
    found = execute([sys.executable, "-c", crash, "search", "--json", *settings], project).json
    assert [trial["state"] for trial in found["trials"]] == ["complete", "complete", "failed"]
    client = mlflow_of(project)
    assert client.get_run(found["run_id"]).info.status == "FINISHED"
    assert [run.info.status for run in children_of(client, found["run_id"])] == ["FINISHED", "FINISHED", "FAILED"]
    assert "RuntimeError" in found["trials"][2]["error"]
    assert "has no validation detections" in defectflow(project, "compare", found["trials"][2]["run_id"], code=2).err


def test_a_search_on_a_cluster_survives_the_loss_of_a_worker(project, tmp_path):
    """The workers have folders of their own, and MLflow is a server."""
    ports, log = (free_port(), free_port()), tmp_path / "cluster.log"
    address, tracking = f"tcp://127.0.0.1:{ports[0]}", f"http://127.0.0.1:{ports[1]}"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    store = ["--backend-store-uri", mlflow_of(project).tracking_uri, "--artifacts-destination", tmp_path / "artifacts"]
    settings = sets(
        *(*SHORT, "search.trials=4", "search.sampler=ppo", "model.name=shared"),
        *(f"dask.scheduler={address}", f"data.remote={tmp_path / 'remote'}"),
    )
    with ExitStack() as stack:

        def start(module, *arguments, folder=tmp_path, **variables):
            command = [sys.executable, "-m", module, *arguments]
            return stack.enter_context(background(command, folder, log, env=environment | variables))

        start("mlflow", "server", "--host", "127.0.0.1", "--port", ports[1], "--workers", 1, *store)
        start("dask", "scheduler", "--port", ports[0], *local)
        workers = {
            name: start("dask", "worker", address, "--no-nanny", "--nthreads", 1, "--local-directory", name, *local)
            for name in ("a", "b")
        }
        wait_until(lambda: "Application startup complete" in log.read_text())
        command = [*COMMAND, "search", *settings]
        variables = environment | {"MLFLOW_TRACKING_URI": tracking.replace("//", "//anna:mlflow-secret@")}
        searching = stack.enter_context(background(command, project, tmp_path / "search.log", env=variables))
        wait_until(
            lambda: list(tmp_path.glob("a/*/worker-*/defectflow/jobs/*/trial-*.pt")) or searching.poll() is not None
        )
        with Client(address) as observer:
            sent = observer.run_on_scheduler(
                lambda dask_scheduler: cloudpickle.dumps([task.run_spec for task in dask_scheduler.tasks.values()])
            )
        assert tracking.encode() in sent, "the trials are there to be read"
        assert not re.search(rb"mlflow-secret|defectflow:[0-9a-f]{32}|:\d+/api", sent), "a password, or Prefect's URL"
        workers["a"].kill()
        assert searching.wait(300) == 0, (tmp_path / "search.log").read_text()

        client = type(mlflow_of(project))(tracking)
        runs = client.search_runs([client.get_experiment_by_name("shared").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 5
        trials = [run.data for run in runs if run.info.run_name.startswith("trial")]
        assert all("final_map50" in trial.metrics for trial in trials)
        assert sum(trial.params["train.randaugment_n"] != "0" for trial in trials) == 3, "a real policy search"
    assert len(list(tmp_path.glob("b/**/defectflow/.defectflow/frozen/*"))) == 1


@pytest.mark.slow
def test_a_killed_search_repeats_no_trial(project, tmp_path):
    settings, log = sets(*SHORT, "search.trials=3", "search.space={zoom: [1, 2]}"), tmp_path / "search.log"
    with background([*COMMAND, "search", *settings], project, log):
        wait_until(lambda: list(project.glob(".defectflow/jobs/search/*/trial-1.pt")))
    resumed = defectflow(project, "search", "--json", *settings)
    assert "Trial 0:" in log.read_text() and "Trial 0:" not in resumed.err
    assert [trial["state"] for trial in resumed.json["trials"]] == ["complete"] * 3
    assert [run.info.status for run in children_of(mlflow_of(project), resumed.json["run_id"])] == ["FINISHED"] * 3


@pytest.mark.slow
def test_local_workers_run_an_ablation(project):
    result = defectflow(project, "ablate", "default", "default:zoom=2", "--json", *sets(*SHORT, "dask.workers=2")).json
    first, second = (run.info for run in children_of(mlflow_of(project), result["run_id"]))
    assert (first.status, second.status) == ("FINISHED",) * 2 and second.start_time < first.end_time
