"""A run keeps what is needed to build its network again."""

import numpy as np
import pytest

from defectflow.runtime import Card
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.images import read_image
from defectflow.runtime.inspector import onnx_network
from defectflow.runtime.preprocess import resized
from defectflow.training.validation import torch_network
from defectflow.training.weights import load_network


def test_a_runs_weights_and_plan_rebuild_the_network_that_it_ships(project):
    (plan_file,) = project.glob(".defectflow/artifacts/*/artifacts/training/plan.json")
    weights_file = plan_file.with_name("weights.safetensors")
    model = plan_file.parents[1] / "model"
    assert not list(model.rglob("*.safetensors")) and weights_file.stat().st_mode == plan_file.stat().st_mode

    network, plan = load_network(weights_file, plan_file)
    (graph,) = model.rglob(NETWORK_FILE)
    card = Card.load(graph.parent)
    assert (plan.card.classes, plan.card.input_size) == (card.classes, card.input_size)
    photos = sorted(path for path in (project / "data").rglob("*") if path.suffix in (".png", ".jpg"))[:16]
    images = np.stack([resized(read_image(photo), card)[:96, :96] for photo in photos])
    shipped = onnx_network(graph.read_bytes())(images)[1].max((1, 2))
    rebuilt = torch_network(network)(images)[1].max((1, 2))
    assert rebuilt == pytest.approx(shipped, abs=0.15 if card.precision == "int8" else 1e-4) and shipped.max() > 0.3
