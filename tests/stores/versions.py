"""Small models and registered versions, made without training."""

import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from mlflow.cli import gc
from onnx import TensorProto, helper, numpy_helper

from defectflow.evaluation.gate import Decision
from defectflow.results.gate import Check, TestFigures
from defectflow.results.models import VersionFacts
from defectflow.results.run import RunResult
from defectflow.runtime import Card
from defectflow.stores.connection import connect, tracking_uri
from defectflow.stores.manifests import Manifest
from defectflow.stores.published import Published
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.making import contents, write


def decided(outcome):
    return Decision(outcome, 1, [f"It was {outcome}."], [])


FIGURES = TestFigures(None, None, 0.9, 0.1, None, images=9)


def run_result(outcome="rejected", version=None):
    return RunResult(
        outcome=outcome,
        version=version,
        compared_with=None,
        dataset="d",
        run_id="r",
        report="report.html",
        report_url=None,
        reasons=[],
        checks=[Check("accuracy", "Accuracy", True, "It is enough.", 0.9)],
        more_test_images=None,
        threshold=0.5,
        threshold_note="",
        test_uses=1,
        test=FIGURES,
    )


def submit(project, outcome, run=None, model=None):
    """Register a candidate. Candidates with one `model` are the same model."""
    registry = Registry(project)
    run = run or Run.start(project, "test", {})
    facts = VersionFacts(dataset="d", fingerprint=model or run.id)
    return registry.register(run.id, decided(outcome), registry.champion(), facts)


def write_tiny_model(folder, **fields):
    """Write a model that finds nothing, with these fields in its card."""
    values = {"boxes": np.zeros((1, 1, 4), np.float32), "scores": np.zeros((1, 1, 1), np.float32)}
    nodes = [helper.make_node("Constant", [], [name], value=numpy_helper.from_array(v)) for name, v in values.items()]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, v.shape) for name, v in values.items()]
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["B", "H", "W", 3])
    graph = helper.make_graph(nodes, "tiny", [images], outputs)
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    write(folder / "model.onnx", network)
    replace(Card(("dent",), 64, sha256=hashlib.sha256(network).hexdigest()), **fields).save(folder)
    return folder


def run_with_model(project, **fields):
    run = Run.start(project, "test", {})
    with tempfile.TemporaryDirectory() as scratch:
        run.log_folder(write_tiny_model(Path(scratch), lineage={"run_id": run.id}, **fields), "model")
    run.log_text(run.id, "dataset.json")
    return run


def promote(project, **fields):
    run = run_with_model(project, **fields)
    submit(project, "promoted", run)
    return run


def promote_as_first_release(project):
    """Promote a model as 0.1.0 did: the version points into its run."""
    client = connect(project)
    registry = Registry(project)
    run = run_with_model(project, format=1)
    run.log_text("seen", "exposure.npz")
    if not registry.versions():
        client.create_registered_model(registry.name)
    source = f"{client.get_run(run.id).info.artifact_uri}/model"
    version = int(client.create_model_version(registry.name, source, run.id, {"dataset": "d"}).version)
    event = {"time": "t", "action": "promoted", "version": version, "previous": registry.champion()}
    client.set_registered_model_tag(
        registry.name, f"history.{version - 1:06}", json.dumps(event | {"who": "", "reason": ""})
    )
    client.set_registered_model_alias(registry.name, "champion", str(version))
    return run


def publish_by_hand(address, model, version):
    """Publish a model folder as 0.1.0 did, which claimed nothing."""
    store = Published(str(address)).store
    for name, content in contents(model).items():
        store.write(f"versions/{version}/{name}", content)
    for name in (f"versions/{version}.json", "champion.json"):
        store.write(name, Manifest.of("welds", version, model).to_json())


def collect_garbage(project):
    """Run `mlflow gc` on a project's own database."""
    uri = tracking_uri(project)
    done = CliRunner().invoke(gc, ["--backend-store-uri", uri], env={"MLFLOW_TRACKING_URI": uri})
    assert done.exit_code == 0, done.output
