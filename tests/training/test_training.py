import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
import timm
import torch

from defectflow.config.train import TrainParams
from defectflow.errors import InputError, ServiceError
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.export.graph import to_onnx
from defectflow.models.pretrained import TIMM_NAMES
from defectflow.runtime import Inspector
from defectflow.runtime.inspector import onnx_network
from defectflow.training import loop, validation
from defectflow.training.batches import Batches
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.mining import Miner
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.trained import best_network
from defectflow.training.trainer import Trainer
from tests.making import first_batch, first_request, marked_parts, part, picture, write

QUICK = TrainParams(epochs=3, batch_size=4, input_size=96, weights="random", device="cpu")


def trained(parts, params, checkpoint, stop_after=None):
    plan, history = make_plan(parts, (), params), []
    for epoch in loop.train(TrainingData(parts, parts, plan), checkpoint):
        history.append(epoch)
        if len(history) == stop_after:
            break
    return history, Checkpoint.load(checkpoint)


def same(first, second):
    return all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize(
    ("size", "side", "input_size", "crop", "strides"),
    [
        ((200, 200), 180, 160, (160, 160), (16, 32)),
        ((4096, 2160), 20, 4096, (96, 96), (8, 16)),
        ((4000, 3000), 400, 512, (96, 96), (8, 16)),
    ],
)
def test_the_plan_follows_the_boxes(size, side, input_size, crop, strides):
    plan = make_plan([part([("a", 0, 0, side, side)], size=size)] * 50, (), TrainParams())
    assert (plan.card.input_size, plan.crop, plan.recipe.strides) == (input_size, crop, strides)


def test_a_rare_class_sets_the_input_size_the_crop_and_the_strides_as_a_common_one_does():
    def plan_with(side):
        common, rare = (part([(name, 0, 0, n, n)], size=(1024, 1024)) for name, n in [("common", 60), ("rare", side)])
        return make_plan([common] * 500 + [rare] * 5, (), TrainParams())

    assert (plan_with(60).card.input_size, plan_with(8).card.input_size) == (416, 1024)
    assert plan_with(60).crop == (96, 96) and plan_with(600).crop == (320, 320) and 32 in plan_with(600).recipe.strides


def test_small_boxes_among_large_ones_keep_every_stride():
    mixed = part([("a", 0, 0, 180, 180), ("b", 0, 0, 20, 20)], size=(200, 200))
    assert make_plan([mixed] * 10, (), TrainParams()).recipe.strides == (8, 16, 32)


@pytest.mark.parametrize(("count", "input_size", "batch_size"), [(50, 96, 16), (600, 96, 32), (600, 640, 16)])
def test_the_batch_is_large_only_for_many_small_crops(count, input_size, batch_size):
    parts = [part([("a", 0, 0, 90, 90)])] * count
    assert make_plan(parts, (), TrainParams(input_size=input_size)).batch_size == batch_size


def test_calm_crops_keep_a_box_close_to_its_own_size(tmp_path):
    parts = marked_parts(tmp_path)[2:3] * 64
    plan = make_plan(parts, (), TrainParams(input_size=96, batch_size=64, turns=False))
    batches = Batches(parts, plan, 10**8)
    wild, calm = (batches[first_request(parts, plan, calm=calm)._replace(repeats=5)][0][1] for calm in (False, True))
    assert (calm[:, 4] - calm[:, 2] - 24).abs().max() < 1.5 < 4 < (wild[:, 4] - wild[:, 2] - 24).abs().max()


@pytest.mark.parametrize("size", [(96, 64), (1000, 200)])
def test_augmented_boxes_cover_their_marks(tmp_path, size):
    parts, params = marked_parts(tmp_path, size=size), TrainParams(batch_size=8, turns=True)
    plan = make_plan(parts, (), params)
    batches = Batches(parts, plan, 10**8)
    seen = 0
    for epoch in range(6):
        ((images, targets),) = batches[first_request(parts, plan, epoch)]
        for image, _, *box in targets.tolist():
            pixels = images[int(image), ..., 0].numpy()
            ys, xs = np.nonzero(pixels >= 0.9 * pixels.max())
            assert [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] == pytest.approx(box, abs=3.5)
            seen += 1
    assert seen > 25


def test_augmentation_differs_between_epochs_and_repeats_with_the_seed_in_workers(tmp_path):
    parts = marked_parts(tmp_path, 4)
    plan = make_plan(parts, (), QUICK)
    batches = Batches(parts, plan, 0)
    requests = [first_request(parts, plan, epoch) for epoch in range(2)]
    first, second = (
        block[0][0] for block in torch.utils.data.DataLoader(batches, None, sampler=requests, num_workers=2)
    )
    assert not torch.equal(first, second)
    assert torch.equal(first, batches[requests[0]][0][0]) and torch.equal(second, batches[requests[1]][0][0])


def test_quarter_turns_are_used_only_where_no_class_has_a_direction():
    along, across = (part([("a", 0, 0, *sides)]) for sides in [(60, 10), (10, 60)])
    assert [make_plan(parts, (), TrainParams()).recipe.turns for parts in ([along, across], [along])] == [True, False]
    assert not make_plan([along, across], (), TrainParams(flips=False)).recipe.turns


def test_crops_are_aimed_at_the_background_that_raised_a_false_alarm(tmp_path):
    image = np.zeros((1024, 2048), np.uint8)
    image[100:120, 100:120], image[800:820, 1500:1520] = 255, 200
    write(tmp_path / "x.png", image)
    parts = [part([("mark", 100, 100, 120, 120)], root=tmp_path, size=(2048, 1024))] * 16
    plan = make_plan(parts, (), TrainParams(vary_light=False))
    both = np.array([[[100, 100, 120, 120], [1500, 800, 1520, 820]]], np.float32), np.full((1, 2, 1), 0.5, np.float32)
    inspector, alarms = Inspector(replace(plan.card, overlap=None), lambda _: both), {}
    miner = Miner(parts, len(parts) * plan.crops_per_image, plan.crop_pixels / math.prod(plan.frame), seed=0)
    for epoch in range(300):
        alarms |= miner.false_alarms(inspector, epoch)
    assert alarms == {index: [[1500, 800, 1520, 820]] for index in range(16)}

    def crops_with_the_spot(known):
        batches = Batches(parts, plan, 10**8)
        block = batches[first_request(parts, plan, alarms=known)]
        assert len(block) == plan.crops_per_image == 7
        return sum(int(((images == 200).sum((1, 2, 3)) > 300).sum()) for images, _ in block)

    assert crops_with_the_spot({}) <= 1 and crops_with_the_spot(alarms) >= 6


def test_a_perfect_network_scores_1_with_250_boxes_of_a_class_in_an_image(tmp_path):
    boxes = [(x, y, x + 20, y + 20) for x in range(0, 625, 25) for y in range(0, 250, 25)]
    write(tmp_path / "x.png", picture(0, 640, 256))
    crowded = [part([("pore", *box) for box in boxes], root=tmp_path, size=(640, 256))]
    card = make_plan(crowded, (), TrainParams(input_size=640)).card
    perfect = Inspector(card, lambda _: (np.array([boxes], np.float32), np.full((1, 250, 1), 0.9, np.float32)))
    assert Metrics(Evidence.gather(crowded, (), card, [perfect.inspect(crowded[0].path)])).map50 == 1


def test_faint_contrast_in_16_bits_survives(tmp_path):
    parts = marked_parts(tmp_path, levels=(2000, 2040), dtype=np.uint16)
    plan = make_plan(parts, (), QUICK)
    assert plan.card.bits == (16,) and plan.card.window == (1998, 2042)
    images, targets = first_batch(parts, plan)
    assert np.ptp(images[int(targets[0, 0])].numpy()) > 150


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path):
    parts = marked_parts(tmp_path)
    whole, unbroken = trained(parts, QUICK, tmp_path / "a.pt")
    trained(parts, QUICK, tmp_path / "b.pt", stop_after=2)
    history, resumed = trained(parts, QUICK, tmp_path / "b.pt")
    assert [epoch.losses for epoch in history] == [epoch.losses for epoch in whole] and len(whole) == 3
    assert same(resumed.trainer.weights, unbroken.trainer.weights) and same(
        resumed.loop.best_weights, unbroken.loop.best_weights
    )


def test_the_best_epoch_survives_a_restart(tmp_path, monkeypatch):
    parts = marked_parts(tmp_path)
    _, early = trained(parts, QUICK, tmp_path / "a.pt", stop_after=1)
    monkeypatch.setattr(validation.Metrics, "map50", -1.0)
    _, late = trained(parts, QUICK, tmp_path / "a.pt")
    assert same(late.loop.best_weights, early.trainer.average) and not same(late.trainer.weights, early.trainer.weights)


def test_a_time_budget_runs_the_whole_schedule(tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    params = QUICK.model_copy(update={"epochs": 1000, "minutes": 0.5})
    history, _ = trained(marked_parts(tmp_path), params, tmp_path / "a.pt")
    assert 28 <= history[-1].seconds <= 34 and history[-1].validation
    assert history[-1].learning_rate < 0.15 * params.learning_rate


def test_a_step_that_is_not_a_number_changes_nothing(tmp_path):
    parts = marked_parts(tmp_path)
    plan = make_plan(parts, (), QUICK)
    trainer, batch = Trainer(plan, None), first_batch(parts, plan)
    before = {key: value.clone() for key, value in trainer.network.state_dict().items() if value.is_floating_point()}
    assert trainer.step(batch[0] * math.nan, batch[1], 0.01) == {}
    assert same(before, trainer.network.state_dict())
    assert trainer.step(batch[0], batch[1][:0], 0.01)["box_loss"] == 0, "a batch of good parts is a step too"
    assert not same(before, trainer.network.state_dict())


def test_the_export_is_folded_and_gives_torchs_boxes(tmp_path):
    parts, params = marked_parts(tmp_path), QUICK.model_copy(update={"weights": "pretrained", "epochs": 10})
    trained(parts, params, tmp_path / "a.pt")
    plan = make_plan(parts, (), params)
    network, card = best_network(plan, tmp_path / "a.pt"), replace(plan.card, input_size=480)
    graph = to_onnx(network)
    assert "BatchNormalization" not in {node.op_type for node in onnx.load_from_string(graph).graph.node}
    with torch.no_grad():
        paths = [lambda x: [t.numpy() for t in network(torch.from_numpy(x))], onnx_network(graph)]
        ours, exported = (Inspector(card, p).inspect(picture(0, 1000, 200), min_score=0).detections[:5] for p in paths)
    assert len(ours) == 5
    assert exported.boxes == pytest.approx(ours.boxes, abs=0.01) and exported.scores == pytest.approx(
        ours.scores, abs=1e-4
    )


def test_weights_come_from_a_file_and_never_fall_back(tmp_path, monkeypatch):
    plan = make_plan(marked_parts(tmp_path), (), QUICK)
    donor = timm.create_model(TIMM_NAMES[plan.recipe.backbone]).state_dict()
    torch.save(donor, tmp_path / "own.pth")
    own = Trainer(replace(plan, recipe=TrainParams(weights=str(tmp_path / "own.pth"), device="cpu")), None)
    assert torch.equal(next(own.network.backbone.parameters()), donor["conv_stem.weight"])
    with pytest.raises(InputError, match="does not hold the weights"):
        Trainer(replace(plan, recipe=TrainParams(weights=str(tmp_path / "0.png"))), None)

    def offline(*_, **__):
        raise ConnectionError

    Trainer(replace(plan, recipe=TrainParams()), None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    assert not Trainer(replace(plan, recipe=TrainParams()), None).random_because, "cached weights need no connection"
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    assert "could not be downloaded" in Trainer(replace(plan, recipe=TrainParams(recipe="ssd")), None).random_because
    with pytest.raises(ServiceError, match=r"train\.weights.*random"):
        Trainer(replace(plan, recipe=TrainParams()), None)
