from collections import Counter

import numpy as np
import pytest
import torch

from defectflow.config.train import TrainParams
from defectflow.models.build import build_loss
from defectflow.training.batches import Batches
from defectflow.training.crops import visible_boxes
from defectflow.training.packing import pack
from defectflow.training.plan import make_plan
from tests.making import first_request, part, write


@pytest.mark.parametrize("seed", range(20))
def test_packed_crops_cover_each_canvas_exactly_once_and_never_shrink(seed):
    random = np.random.default_rng(seed)
    cells = random.integers(1, 14, 2)
    sizes = [tuple(row) for row in random.integers(1, cells + 1, (random.integers(1, 40), 2)).tolist()]
    places = pack(sizes, tuple(cells.tolist()), random)
    covered = np.zeros((max(place.canvas for place in places) + 1, cells[1], cells[0]), int)
    for (width, height), place in zip(sizes, places, strict=True):
        assert place.width >= width and place.height >= height
        covered[place.canvas, place.y : place.y + place.height, place.x : place.x + place.width] += 1
    assert (covered == 1).all() and sum(place.width * place.height for place in places) == covered.size


def test_rare_defects_among_many_good_parts_fill_most_crops():
    parts = [part([("rare", 0, 0, 9, 9)])] * 4 + [part([("common", 0, 0, 9, 9)] * 5)] * 36 + [part([])] * 960
    sampler = make_plan(parts, (), TrainParams()).sampler(parts)
    drawn = [(index, aims[0]) for request in sampler.requests(0, {}) for index, aims in request.images]
    aimed = Counter(parts[index].classes[0] for index, aim in drawn if not aim.anywhere)
    assert aimed["rare"] == pytest.approx(0.7 * 0.25 * len(drawn), rel=0.1)
    assert aimed["common"] == pytest.approx(0.7 * 0.75 * len(drawn), rel=0.1)
    assert len({index for index, _ in drawn if index >= 40}) > 250, "good parts are shown too"


def test_few_good_parts_still_give_half_of_the_background_and_of_the_false_alarms():
    parts = [part([("a", 0, 0, 9, 9)])] * 850 + [part([])] * 150
    sampler = make_plan(parts, (), TrainParams()).sampler(parts)
    alarms = {index: [[50, 50, 60, 60]] for index in range(1000)}
    drawn = [(index, aims[0]) for request in sampler.requests(0, alarms) for index, aims in request.images]
    on_good_parts = Counter(aim.anywhere for index, aim in drawn if index >= 850)
    assert [on_good_parts[True], on_good_parts[False]] == pytest.approx([75, 75], abs=20)


def test_without_crops_an_epoch_shows_every_image():
    parts = [part([("a", 0, 0, 9, 9)])] * 4 + [part([])] * 60
    sampler = make_plan(parts, (), TrainParams(crops=False, batch_size=16)).sampler(parts)
    assert sorted(index for request in sampler.requests(3, {}) for index, _ in request.images) == list(range(64))


def test_one_large_class_does_not_make_the_small_ones_costly_and_packed_boxes_cover_their_marks(tmp_path):
    parts = []
    for index, (width, height) in enumerate([(8, 8)] * 12 + [(300, 12), (280, 280)]):
        image = np.zeros((480, 640), np.uint8)
        image[100 : 100 + height, 200 : 200 + width] = 255
        write(tmp_path / f"{index}.png", image)
        box = ("small" if width == 8 else "large", 200, 100, 200 + width, 100 + height)
        parts.append(part([box], root=tmp_path, file=f"{index}.png", size=(640, 480)))
    plan = make_plan(parts, (), TrainParams(vary_light=False))
    ((images, targets),) = Batches(parts, plan, 10**8)[first_request(parts, plan)]
    assert min(plan.crop) >= 300 and len(images) <= plan.batch_size / 2
    unexplained = (images[..., 0] > 200).numpy()
    for canvas, _, x0, y0, x1, y1 in targets.round().int().tolist():
        assert (images[canvas, y0 + 1 : y1 - 1, x0 + 1 : x1 - 1] > 200).all()
        unexplained[canvas, max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1] = False
    assert len(targets) >= plan.batch_size / 2 and not unexplained.any()


def test_a_scrap_of_a_box_is_neither_learned_nor_background():
    rows = visible_boxes(np.array([[1.0, 32, 0, 400, 64], [0, 100, 0, 120, 20]]), (0, 0, 64, 64))
    assert rows.tolist() == [[-2, 32, 0, 64, 64]]
    plan = make_plan([part([("a", 0, 0, 9, 9), ("b", 0, 0, 9, 9)])], (), TrainParams())
    predictions = plan.network("random").predict(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    terms = build_loss(plan.recipe)(predictions, torch.tensor([[0, *rows[0]]]).float(), 64 * 64)
    (push,) = torch.autograd.grad(terms["class_loss"], predictions.logits)
    on_scrap = predictions.cells[:, 0] > 32
    assert terms["box_loss"] == 0 and (push[0, on_scrap, 1] == 0).all()
    assert (push[0, ~on_scrap, 1] > 0).all() and (push[0, :, 0] > 0).all()


@pytest.mark.parametrize("channels", [(), (3,)])
def test_crops_vary_more_as_the_boxes_come_round_again(tmp_path, channels):
    write(tmp_path / "part.png", np.full((200, 200, *channels), (90, 100, 110) if channels else 100, np.uint8))
    parts = [part([("a", 80, 80, 120, 120)], root=tmp_path, file="part.png", size=(200, 200))] * 32

    def widths_and_uneven_boxes(epoch, **settings):
        plan = make_plan(parts, (), TrainParams(input_size=200, batch_size=32, **settings))
        ((images, targets),) = Batches(parts, plan, 10**8)[next(plan.sampler(parts).requests(epoch, {}))]
        boxes = [box for box in targets.round().int().tolist() if box[1] == 0]
        inside = [images[canvas, y0 + 4 : y1 - 4, x0 + 4 : x1 - 4, 1].float() for canvas, _, x0, y0, x1, y1 in boxes]
        return max(box[4] - box[2] for box in boxes), sum(bool(pixels.std() > 0.5) for pixels in inside)

    early, usual, late = (widths_and_uneven_boxes(epoch) for epoch in (0, 5, 20))
    assert early[0] <= 43 < usual[0] <= 54 < late[0]
    assert early[1] == usual[1] == 0 and late[1] > 3
    assert widths_and_uneven_boxes(20, zoom=1, vary_light=False) == (40, 0)


def test_some_crops_keep_the_very_pixels_that_the_line_will_show(tmp_path):
    write(tmp_path / "part.png", np.random.default_rng(0).choice([0, 255], (200, 200)).astype(np.uint8))
    parts = [part([("a", 80, 80, 120, 120)], root=tmp_path, file="part.png", size=(200, 200))] * 64
    plan = make_plan(parts, (), TrainParams(input_size=200, batch_size=64, vary_light=False))
    ((images, _),) = Batches(parts, plan, 10**8)[first_request(parts, plan, calm=True)]
    sharp = [set(image.unique().tolist()) <= {0, 114, 255} for image in images]
    assert np.mean(sharp) == pytest.approx(0.5, abs=0.15)
