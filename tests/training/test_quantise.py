import hashlib
from dataclasses import replace

import numpy as np
import onnx
import pytest

from defectflow.config.gate import GateParams
from defectflow.config.train import TrainParams
from defectflow.export import accept
from defectflow.export.folder import write_model
from defectflow.export.graph import to_onnx
from defectflow.export.quantise import compare_precisions, quantised
from defectflow.export.stem import with_quick_stem
from defectflow.runtime import Inspector, ModelError
from defectflow.runtime.inspector import onnx_network
from defectflow.training import loop
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.trained import best_network
from tests.making import evidence, first_batch, marked_parts, part


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    parts = marked_parts(folder := tmp_path_factory.mktemp("marks"))
    training_data = TrainingData(
        parts * 8, parts, make_plan(parts, (), TrainParams(epochs=6, batch_size=4, input_size=96))
    )
    list(loop.train(training_data, folder / "a.pt"))
    return best_network(training_data.plan, folder / "a.pt"), training_data


def test_int8_is_smaller_and_ships_when_it_costs_nothing(trained):
    network, training_data = trained
    graph, scored = accept.best_graph(network, training_data, GateParams())
    exact, images = to_onnx(network), first_batch(training_data.training, training_data.plan)[0].numpy()
    assert scored.card.precision == "int8" and len(graph) < len(exact) / 2
    first, second = (onnx_network(each)(images)[1].max((1, 2)) for each in (graph, exact))
    assert first == pytest.approx(second, abs=0.15) and second.max() > 0.5


def test_the_quick_stem_changes_no_number(trained):
    network, training_data = trained
    plain = quantised(to_onnx(network), training_data)
    quick = with_quick_stem(plain)
    assert quick != plain
    onnx.checker.check_model(onnx.load_from_string(quick), full_check=True)
    for shape in ((1, 32, 32, 3), (2, 96, 160, 3)):
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        for before, after in zip(onnx_network(plain)(images), onnx_network(quick)(images), strict=True):
            assert np.array_equal(before, after)


def test_the_float_model_ships_when_int8_collapses_every_score(trained, monkeypatch):
    def collapsed(graph, training_data):
        model = onnx.load_from_string(quantised(graph, training_data))
        for bias in (each for each in model.graph.initializer if each.name.endswith("logits.1.bias")):
            bias.raw_data = np.full(bias.dims, -1000, np.float32).tobytes()
        return model.SerializeToString()

    monkeypatch.setattr(accept, "quantised", collapsed)
    graph, scored = accept.best_graph(*trained, GateParams())
    assert graph == to_onnx(trained[0]) and scored.card.precision == "float32"
    assert "changes mAP50 by -1.0000 and lets 7 other defective images escape" in scored.card.precision_note


def test_the_shipped_model_checks_its_frames_and_a_card_must_fit_its_network(trained, tmp_path):
    network, training_data = trained
    training_data = replace(
        training_data,
        plan=replace(training_data.plan, recipe=training_data.plan.recipe.model_copy(update={"int8": False})),
    )
    graph, scored = accept.best_graph(network, training_data, GateParams())
    write_model(graph, scored.card, tmp_path / "sound")
    inspector = Inspector.load(tmp_path / "sound")
    assert [inspector.inspect(each.path).verdict for each in training_data.validation] == ["NG"] * 7 + ["OK"]
    assert inspector.inspect(np.zeros((64, 96), np.uint8)).verdict == "ERROR"

    model = onnx.load_from_string(graph)
    del model.graph.output[2]
    misfits = {
        "names 2 classes": (graph, replace(scored.card, classes=("mark", "dent"))),
        "another network": (model.SerializeToString(), scored.card),
        "frame check is damaged": (graph, replace(scored.card, frame_check={})),
        "cannot be used": (b"no network", scored.card),
    }
    for index, (cause, (content, card)) in enumerate(misfits.items()):
        write_model(content, replace(card, sha256=hashlib.sha256(content).hexdigest()), tmp_path / str(index))
        with pytest.raises(ModelError, match=cause):
            Inspector.load(tmp_path / str(index))


def test_one_more_escape_rules_int8_out_even_at_the_same_map():
    parts = [part([("a", 0, 0, 10, 10)], f"g{index}") for index in range(2)]
    exact, small = (evidence(parts, [[("a", 0, 0, 10, 10, s)] for s in scores]) for scores in [(0.9, 0.6), (0.9, 0.4)])
    assert [compare_precisions(exact, each)[0] for each in (exact, small)] == [True, False]
