"""A trained network's weights fit another plan's network as far as they can."""

from dataclasses import replace

import pytest
import torch

from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.runtime import Card
from defectflow.training.parent import Parent, class_sources
from defectflow.training.plan import make_plan
from defectflow.training.transfer import fits, inherited_network, rate_share
from defectflow.training.weights import save_network
from tests.making import marked_parts

TINY = {"backbone": "tiny", "width": 0.125}
WITH_ANCHORS = TINY | {"assigner": "neighbours", "anchors": 2}


@pytest.fixture
def planned(tmp_path):
    parts = marked_parts(tmp_path)

    def planned(classes, **settings):
        plan = make_plan(parts, (), TrainParams(**{"input_size": 64, "strides": (8, 16)} | settings))
        return replace(plan, card=replace(plan.card, classes=tuple(classes)))

    return planned


def parent_of(plan, child, folder, renamed=None):
    """A network in which no weight or statistic has its first value, and its record."""
    torch.manual_seed(0)
    network = plan.network("random").train()
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(torch.randn_like(weight) / 20)
        network(images())
    save_network(network, plan, folder / "weights", folder / "plan.json")
    sources = class_sources(plan.card, child.card, {}, renamed or {})
    return network.eval(), Parent(folder / "weights", plan.card.classes, plan.recipe.strides, sources)


def images():
    return torch.randint(256, (2, 64, 64, 3), generator=torch.Generator().manual_seed(1), dtype=torch.uint8)


@pytest.mark.parametrize("settings", [{}, WITH_ANCHORS], ids=["default", "anchors"])
def test_a_class_keeps_its_scores_when_others_come_go_or_move(tmp_path, planned, settings):
    child = planned(["burr", "Dent", "fissure", "zinc"], **settings)
    trained, parent = parent_of(planned(["crack", "dent", "rust"], **settings), child, tmp_path, {"crack": "fissure"})
    assert fits(parent, child)
    network = inherited_network(parent, child).eval()
    old_boxes, old_scores, _ = trained(images())
    boxes, scores, _ = network(images())
    assert torch.allclose(boxes, old_boxes, atol=1e-3) and network.backbone.random_because is None
    assert torch.allclose(scores[..., [2, 1]], old_scores[..., [0, 1]], rtol=1e-3, atol=0)
    assert not torch.allclose(scores[..., 0], old_scores[..., 2], rtol=1e-3, atol=0) and scores[..., 0].max() < 0.05


def test_merged_classes_start_between_their_sources(tmp_path, planned):
    child = planned(["flaw"], **TINY)
    trained, parent = parent_of(planned("ab", **TINY), child, tmp_path, {"a": "flaw", "b": "flaw"})
    logits = inherited_network(parent, child).eval().predict(images()).logits
    assert torch.allclose(logits[..., 0], trained.predict(images()).logits.mean(2), atol=1e-4)


@pytest.mark.parametrize(("then", "now"), [((8, 16, 32), (16, 32)), ((16, 32), (8, 16, 32)), ((8, 16, 32), (8, 16))])
def test_a_head_stays_with_its_stride(tmp_path, planned, then, now):
    child = planned("a", strides=now, **TINY)
    trained, parent = parent_of(planned("a", strides=then, **TINY), child, tmp_path)
    assert fits(parent, child)
    old, new = (each.heads for each in (trained, inherited_network(parent, child)))
    for index, stride in enumerate(now):
        sources = [then[place] for place, head in enumerate(old) if torch.equal(last(head), last(new[index]))]
        assert sources == [stride] * (stride in then)


def last(head):
    """The heads share their filters, and each has its own batch statistics."""
    return [buffer for name, buffer in head.named_buffers() if name.endswith("running_mean")][-1]


@pytest.mark.parametrize(
    ("classes", "settings", "is_lower"),
    [("b", {}, True), ("abc", {}, False), ("ab", {"strides": (8, 16, 32)}, False), ("ab", {"neck": "pan"}, False)],
)
def test_the_rate_is_lowered_unless_something_is_new(tmp_path, planned, classes, settings, is_lower):
    child = planned(classes, **TINY | settings)
    _, parent = parent_of(planned("ab", **TINY), child, tmp_path)
    assert (rate_share(parent, child) < 1) == is_lower


def test_anchors_follow_the_new_data(tmp_path, planned):
    plan = planned("a", **WITH_ANCHORS)
    child = replace(plan, anchors=[(2 * width, 2 * height) for width, height in plan.anchors])
    trained, parent = parent_of(plan, child, tmp_path)
    assert torch.equal(inherited_network(parent, child).heads[0].anchors, 2 * trained.heads[0].anchors)


def test_another_backbone_does_not_fit_and_a_damaged_file_is_refused(tmp_path, planned):
    plan = planned("a", **TINY)
    _, parent = parent_of(plan, plan, tmp_path)
    assert not fits(parent, planned("a", backbone="tiny", width=0.25))
    assert not fits(parent, planned("a", backbone="darknet19", width=0.125))
    parent.weights.write_bytes(parent.weights.read_bytes()[:500])
    with pytest.raises(InputError, match="cannot be read"):
        fits(parent, plan)


@pytest.mark.parametrize(
    ("then", "renamed_then", "renamed_now", "sources"),
    [
        ("ab", {}, {"a": "b", "b": "a"}, {"a": ["b"], "b": ["a"]}),
        ("ab", {"a": "b", "b": "a"}, {"a": "b", "b": "a"}, {"a": ["a"], "b": ["b"]}),
        ("x", {"a": "x"}, {"a": "y"}, {"y": ["x"]}),
        ("x", {"a": "x", "b": "x"}, {}, {"a": ["x"], "b": ["x"], "c": []}),
        ("x", {"a": "x"}, {}, {"x": ["x"]}),
        ("a", {"b": None}, {}, {"a": ["a"], "b": []}),
        ("ab", {}, {"A": None, "c": "a"}, {"a": [], "b": ["b"]}),
    ],
)
def test_classes_are_related_through_the_names_in_the_label_files(then, renamed_then, renamed_now, sources):
    assert class_sources(Card(tuple(then), 64), Card(tuple(sources), 64), renamed_then, renamed_now) == sources


def test_a_class_agnostic_model_stands_for_every_defect_class():
    named = Card(("crack", "dent", "weld"), 64, good_classes=("weld",))
    agnostic = Card(("defect",), 64, class_agnostic=True)
    assert class_sources(named, agnostic, {}, {}) == {"defect": ["crack", "dent"]}
    assert class_sources(agnostic, named, {}, {}) == {"crack": ["defect"], "dent": ["defect"], "weld": []}
