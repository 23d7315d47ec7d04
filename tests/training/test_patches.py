import hashlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from defectflow.config.gate import GateParams
from defectflow.config.train_groups import BudgetSettings
from defectflow.export.folder import write_model
from defectflow.export.patch_accept import Demands, alone, best_patch_graph
from defectflow.export.patch_graph import patch_graph
from defectflow.runtime import Inspector, ModelError
from defectflow.runtime.preprocess import to_8_bit
from defectflow.runtime.rules import Rules
from defectflow.runtime.sessions import onnx_heat_network
from defectflow.training.anomaly.bank import coreset
from defectflow.training.anomaly.fit import FitData, FitSettings, fit
from defectflow.training.anomaly.fitted import load_fit, save_fit
from defectflow.training.anomaly.flaws import flawed
from defectflow.training.anomaly.held_out import strays
from defectflow.training.anomaly.plan import make_plan
from tests.making import part
from tests.plates import SIDE, plate, plates

UNSEEN = range(900, 910)


def fitted(folder, kind, training, validation, **budget):
    data = FitData(training, validation, (), make_plan(kind, training, SIDE))
    settings = FitSettings(BudgetSettings(**budget), 0, "pretrained", flips=False)
    return fit(data, settings, torch.device("cpu"), folder, lambda read, images: None), data


def heat_of(fit, image):
    return fit.network(torch.from_numpy(image[None]))[0][0].numpy()


@pytest.fixture(scope="module")
def good_parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    return fitted(folder, "good-parts", plates(folder, range(30)), plates(folder, range(100, 130)))


@pytest.fixture(scope="module")
def model(good_parts, tmp_path_factory):
    network, data = good_parts
    graphs, scored = alone(best_patch_graph(network, data, int8=True), data, Demands(GateParams(), Rules(), 30))
    folder = tmp_path_factory.mktemp("line") / "model"
    write_model(graphs["model.onnx"], scored.card, folder)
    return folder


def test_a_model_of_good_parts_passes_them_and_boxes_defects_that_it_never_saw(model):
    inspector = Inspector.load(model, threads=1)
    assert (inspector.card.kind, inspector.card.precision) == ("good-parts", "int8")
    assert [inspector.inspect(plate(seed)[0], channels="rgb").verdict for seed in UNSEEN].count("OK") >= 9
    for seed in UNSEEN:
        image, (x0, y0, x1, y1) = plate(seed, ("spot", "crack")[seed % 2])
        inspection = inspector.inspect(image, channels="rgb")
        left, top, right, bottom = inspection.detections.boxes[0]
        assert inspection.verdict == "NG" and inspection.detections.classes[0] == "anomaly"
        assert left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom
        assert (right - left) * (bottom - top) < SIDE**2 / 2
        assert inspector.heat_map(image, channels="rgb").max() == inspection.detections.scores[0]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda image: image // 10, "ERROR"),
        (lambda image: image // 3, "ERROR"),
        (lambda image: image * 0, "ERROR"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 4), "ERROR"),
        (lambda image: cv2.rectangle(image, (0, 64), (SIDE, SIDE), (0, 0, 0), -1), "ERROR"),
        (lambda image: cv2.rectangle(image, (70, 70), (SIDE, SIDE), (0, 0, 0), -1), "NG"),
        (lambda image: cv2.circle(image, (50, 80), 26, (255, 255, 255), -1), "NG"),
        (lambda image: cv2.circle(image, (50, 80), 20, (200, 30, 30), -1), "NG"),
    ],
    ids=["dark", "dim", "black", "blurred", "half black", "broken corner", "large hole", "red stain"],
)
def test_a_failed_camera_is_an_error_and_a_broken_part_is_ng(model, change, verdict):
    assert Inspector.load(model, threads=1).inspect(change(plate(900)[0]), channels="rgb").verdict == verdict


def test_the_exported_files_agree_with_torch_and_so_do_the_kept_weights(good_parts, model, tmp_path):
    network, data = good_parts
    save_fit(network, data.plan, tmp_path)
    again = load_fit(tmp_path)
    assert again.held_out == network.held_out
    exact = onnx_heat_network(patch_graph(network.network, data.plan.shape), threads=1)
    shipped = Inspector.load(model, threads=1)
    for image in (plate(900)[0], plate(901, "crack")[0]):
        heat = heat_of(network, image)
        assert np.array_equal(heat_of(again, image), heat)
        assert exact(image).map == pytest.approx(heat, abs=1e-3)
        assert shipped.heat_map(image, channels="rgb").max() == pytest.approx(heat.max(), abs=0.1)


def test_defective_parts_among_the_good_ones_are_named_and_teach_nothing(tmp_path):
    def misfiled(seed, defect):
        return [replace(each, tags=()) for each in plates(tmp_path, [seed], defect)]

    training = plates(tmp_path, range(30)) + misfiled(50, "crack")
    validation = plates(tmp_path, range(100, 112)) + misfiled(52, "crack")
    made, data = fitted(tmp_path, "good-parts", training, validation)
    assert {each.file for each in strays(made.held_out, training + validation)} == {"50.png", "52.png"}
    graphs, scored = alone(best_patch_graph(made, data, int8=False), data, Demands(GateParams(), Rules(), 30))
    inspector = Inspector.of_graphs(scored.card, graphs, threads=1)
    for defect, verdict in ((None, "OK"), ("crack", "NG"), ("spot", "NG")):
        assert {inspector.inspect(plate(seed, defect)[0], channels="rgb").verdict for seed in UNSEEN} == {verdict}


@pytest.mark.parametrize(
    ("frame", "shape"),
    [((512, 512), (256, 256)), ((2448, 2048), (608, 512)), ((9000, 9000), (768, 768)), ((55, 1250), (48, 1216))],
)
def test_a_large_frame_gets_a_larger_input_and_a_strip_keeps_its_shape(tmp_path, frame, shape):
    assert make_plan("good-parts", [part([], "a", (), tmp_path, "a.png", frame)], None).shape == shape


def test_a_deep_defect_beyond_the_good_parts_range_keeps_its_contrast(tmp_path):
    image = np.repeat(np.array([[1000, 2000]], np.uint16), 32, 1).repeat(64, 0)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    card = make_plan("good-parts", [replace(part([], "a", (), tmp_path, "a.png", (64, 64)), bits=16)], None).card
    face, spot = to_8_bit(np.array([[2000, 2300]], np.uint16), card)[0].tolist()
    assert spot - face > 40


def test_a_missing_network_beside_the_model_is_noticed(model, tmp_path):
    graph = (model / "model.onnx").read_bytes()
    card = Inspector.load(model, threads=1).card
    digest = hashlib.sha256(graph).hexdigest()
    card = replace(card, kind="detector", classes=("crack", "anomaly"), anomaly_size=SIDE, anomaly_sha256=digest)
    write_model(graph, card, tmp_path / "model")
    with pytest.raises(ModelError, match=r"anomaly\.onnx is missing"):
        Inspector.load(tmp_path / "model")


def test_ng_parts_teach_what_a_good_part_may_also_show(good_parts, tmp_path):
    """Some good plates have a spot, so only the verdicts can tell that a crack is worse. They do not tell where."""

    def mixed(start, count):
        spotted = [replace(each, tags=()) for each in plates(tmp_path, range(start, start + count // 3), "spot")]
        good = plates(tmp_path, range(start + 100, start + 100 + count)) + spotted
        return good + plates(tmp_path, range(start + 200, start + 200 + count), "crack")

    network, _ = fitted(tmp_path, "ok-ng", mixed(0, 15), mixed(300, 6), epochs=60)
    cracks = [plate(seed, "crack") for seed in UNSEEN]
    maps = [heat_of(network, image) for image, _ in cracks]
    assert max(heat_of(network, plate(seed, "spot")[0]).max() for seed in UNSEEN) < min(each.max() for each in maps)
    for heat, (_, (x0, y0, x1, y1)) in zip(maps, cracks, strict=True):
        y, x = 16 * (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5)
        assert x0 - 16 <= x <= x1 + 16 and y0 - 16 <= y <= y1 + 16
    sizes = [
        {name: each.shape for name, each in own.network.bank.state_dict().items()} for own in (network, good_parts[0])
    ]
    assert sizes[0] == sizes[1], "the bank's size does not depend on the number of good parts"


def test_a_time_limit_ends_the_reading_and_one_seed_repeats_a_fit(tmp_path):
    training = plates(tmp_path, range(40))
    data = FitData(training, training[:2], (), make_plan("good-parts", training, 48))
    settings = FitSettings(BudgetSettings(minutes=1e-9), 3, "random", flips=True)
    read = []
    first, second = (fit(data, settings, torch.device("cpu"), tmp_path, lambda n, _: read.append(n)) for _ in range(2))
    assert max(read) == 32 and first.held_out == second.held_out


@pytest.mark.parametrize("shape", [(48, 48), (48, 400), (128, 96)])
@pytest.mark.parametrize("level", [0, 120, 255])
def test_only_patches_that_a_painted_flaw_has_changed_are_marked(shape, level):
    image = np.full((*shape, 3), level, np.uint8)
    random = np.random.default_rng(0)
    painted = [flawed(image, random) for _ in range(30)]
    assert (image == level).all() and any(each.marked.any() for each in painted)
    for picture, marked in painted:
        changed = (picture != image).reshape(shape[0] // 16, 16, shape[1] // 16, -1).any((1, 3))
        assert changed[marked].all()


def test_the_coreset_keeps_a_rare_kind_of_patch():
    torch.manual_seed(0)
    patches = torch.cat([torch.randn(2000, 80), torch.randn(2, 80) + 20])
    assert patches[coreset(patches, 64)].mean(1).max() > 10
