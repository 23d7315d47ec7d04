"""The weights and the plan that a version keeps are enough to rebuild its network."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.export.graph import to_onnx
from defectflow.training import loop
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.trained import best_network
from defectflow.training.weights import load_network, save_network
from tests.making import marked_parts

QUICK = {"epochs": 1, "batch_size": 4, "input_size": 96, "weights": "random", "device": "cpu"}


@pytest.fixture
def files(tmp_path):
    return tmp_path / "weights.safetensors", tmp_path / "plan.json"


@pytest.mark.parametrize("settings", [{}, {"recipe": "fgm-yolo", "width": 0.125, "nms": "linear"}], ids=str)
def test_the_rebuilt_network_exports_the_very_same_graph(tmp_path, files, settings):
    parts = marked_parts(tmp_path, levels=(2000, 2040), dtype=np.uint16)
    plan = make_plan(parts, ("mark",), TrainParams(**QUICK | settings))
    list(loop.train(TrainingData(parts, parts[:1], plan), tmp_path / "a.pt"))
    network = best_network(plan, tmp_path / "a.pt")
    save_network(network, plan, *files)
    rebuilt, its_plan = load_network(*files)
    assert its_plan == plan and not rebuilt.training
    assert to_onnx(rebuilt) == to_onnx(network)


def test_the_plan_names_no_local_path_and_bad_files_are_refused(tmp_path, files):
    weights_file, plan_file = files
    plan = make_plan(marked_parts(tmp_path), (), TrainParams(**QUICK | {"weights": str(tmp_path / "gone.pth")}))
    save_network(plan.network("random").to(memory_format=torch.channels_last), plan, *files)
    assert str(tmp_path) not in plan_file.read_text()
    assert load_network(*files)[1].card == plan.card

    stored = json.loads(plan_file.read_text())
    plan_file.write_text(json.dumps(stored | {"retired": 1, "settings": stored["settings"] | {"retired": 1}}))
    assert load_network(*files)[1].card == plan.card

    two_classes = asdict(replace(plan.card, classes=("a", "b")))
    for content, cause in [
        (stored | {"format": 2}, "has format 2"),
        (stored | {"card": two_classes}, "does not hold the weights"),
        ({"format": 1}, "cannot be read as a plan"),
    ]:
        plan_file.write_text(json.dumps(content))
        with pytest.raises(InputError, match=cause):
            load_network(*files)
    plan_file.write_text(json.dumps(stored))
    weights_file.write_bytes(weights_file.read_bytes()[:1000])
    with pytest.raises(InputError, match="does not hold the weights"):
        load_network(*files)
