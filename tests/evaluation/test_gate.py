"""The candidate against the champion."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gate_simulation import made_up, map_rule, simulate, whole_gate
from benchmarks.simulated_models import SimulatedModel
from defectflow.config.gate import GateParams
from defectflow.evaluation.gate import History, decide
from defectflow.evaluation.gate.history import attempt_confidence
from defectflow.evaluation.gate.labels import LabelChanges
from defectflow.evaluation.metrics import Metrics
from defectflow.runtime import Card
from tests.evaluation.contests import BESIDE, BOX, GATE, check, failed, line, model, ruling
from tests.making import evidence, part, trial


def test_an_equal_or_better_model_is_promoted():
    parts = line()
    champion = model(parts, faint=[0], misplaced=range(1, 9))
    assert ruling(decide(champion, champion, GATE)) == ("promoted", 6)
    assert ruling(decide(model(parts), champion, GATE)) == ("promoted", 6)


def test_significantly_worse_in_map_or_in_cost_is_rejected():
    parts = line()
    for faults, where in [({"misplaced": range(20)}, "mAP50"), ({"alarms": range(200, 215)}, "verdict cost")]:
        decision = decide(model(parts, **faults), model(parts), GATE)
        assert ruling(decision) == ("rejected", 4) and where in decision.reasons[0]


def test_a_gain_in_one_class_does_not_hide_a_loss_in_another():
    parts = line()
    decision = decide(model(parts, misplaced=range(0, 50, 2)), model(parts, misplaced=range(1, 70, 2)), GATE)
    assert ruling(decision) == ("rejected", 4) and ["AP of a" in reason for reason in decision.reasons] == [True]


def test_where_the_models_agree_on_every_image_the_bounds_are_the_exact_ones():
    parts = line(10, 10, classes="a")
    decision = decide(model(parts), model(parts), GATE)
    assert check(decision, "escape_difference").bound == pytest.approx(0.2589, abs=1e-4)
    assert check(decision, "map50_difference").bound == pytest.approx(-0.2589, abs=0.01)
    assert check(decision, "map50").bound == pytest.approx(1 - 0.2589, abs=0.01)
    assert decision.outcome == "inconclusive" and "the champion is as good" in decision.reasons[1]


@pytest.mark.parametrize(("bad", "outcome"), [(146, "inconclusive"), (152, "promoted")])
def test_a_tie_needs_about_150_defective_parts(bad, outcome):
    parts = line(bad, 20)
    assert decide(model(parts), model(parts), GATE).outcome == outcome


@pytest.mark.parametrize("misplaced", [0, 1])
def test_a_small_test_says_how_many_images_would_decide(misplaced):
    def contest(times, attempt):
        parts = line(40 * times, 40 * times)
        return decide(
            model(parts, misplaced=range(0, 40 * times * misplaced, 40)), model(parts), GATE, History(1, attempt)
        )

    doubt = contest(1, attempt=1)
    assert ruling(doubt) == ("inconclusive", 7) and f"About {doubt.more_images:,} more" in doubt.reasons[-1]
    assert contest(1 + math.ceil(doubt.more_images / 80), attempt=2).outcome != "inconclusive"


def test_more_escapes_need_a_bound_within_the_margin():
    small, large = line(180, 40), line(400, 40)
    decision = decide(model(small, faint=[0]), model(small), GATE)
    assert ruling(decision) == ("inconclusive", 7) and failed(decision) == ["escape_difference"]
    assert decide(model(large, faint=[0]), model(large), GATE).outcome == "promoted"


def test_two_parts_of_a_class_prove_no_loss():
    parts = [part([("rare", *BOX)], f"rare{n}") for n in range(2)] + line()
    decision = decide(model(parts, misplaced=[0, 1]), model(parts, faint=range(2, 19)), GATE)
    assert decision.outcome == "inconclusive" and check(decision, "not_worse").passed


def test_a_lower_verdict_cost_promotes_on_a_small_test():
    parts, lax = line(30, 100), GateParams(max_overkill_rate=0.5, min_accuracy=0)
    champion = model(parts, alarms=range(30, 36))
    decision = decide(model(parts), champion, lax)
    assert decision.outcome == "promoted" and "verdict cost is shown to be lower" in decision.reasons[1]
    assert decide(model(parts), model(parts, alarms=range(30, 34)), lax).outcome == "inconclusive", "p is 1/16"
    champion = model(parts, alarms=range(30, 60))
    assert decide(model(parts, faint=[0]), champion, lax).outcome == "inconclusive", "one more escape"
    assert decide(model(parts, misplaced=[0]), champion, lax).outcome == "inconclusive", "mAP50 is past the margin"


def test_a_champion_that_fails_waives_no_escape_and_only_a_clear_failure_counts():
    parts = line(40, 40)
    barely, clearly = (model(parts, alarms=range(40, last)) for last in (45, 60))
    assert decide(model(parts, faint=range(3), misplaced=[4, 5]), barely, GATE).outcome == "inconclusive"
    assert decide(model(parts, misplaced=[4, 5]), barely, GATE).outcome == "inconclusive"
    assert decide(model(parts, faint=[0]), clearly, GATE).outcome == "inconclusive"
    decision = decide(model(parts, misplaced=[0]), clearly, GATE)
    assert decision.outcome == "promoted" and "gate.max_overkill_rate" in decision.reasons[-1]


def test_a_new_class_neither_breaks_the_comparison_nor_waves_the_candidate_through():
    parts = line(300, classes="abc")
    champion = model(parts, classes=["b", "a"])
    assert Metrics(champion).escapes.value > GATE.max_escape_rate
    assert decide(model(parts), champion, GATE).outcome == "promoted"
    assert decide(model(parts, misplaced=[0, 1, 3, 4]), champion, GATE).outcome == "inconclusive"
    assert decide(model(parts, faint=[0, 1, 3]), champion, GATE).outcome == "inconclusive"
    assert ruling(decide(model(parts, misplaced=range(30)), champion, GATE)) == ("rejected", 4)
    assert decide(model(parts), model(parts, classes=["z"]), GATE).outcome == "inconclusive"


def test_a_renamed_or_vanished_class_is_at_best_inconclusive_and_its_escapes_count():
    parts = line(600, classes="abc")
    rows = [[("old" if name == "c" else name, *BOX, 0.9) for name in each.classes] for each in parts]
    champion = evidence(parts, rows, ["a", "b", "old"])
    decision = decide(model(parts, faint=range(2, 17, 3)), champion, GATE)
    assert decision.outcome == "inconclusive" and "finds old" in decision.reasons[0]
    assert "lets 5 defective images escape and the champion 0" in decision.reasons[1]
    assert decide(model(parts, faint=range(2, 23, 3)), champion, GATE).outcome == "rejected"
    assert decide(model(line()), model(line(), classes=["a", "b", "gone"]), GATE).outcome == "inconclusive"


@pytest.mark.parametrize("classes", ["ab", "abcdefghijklmnopqrst"])
def test_swapped_class_names_promote_nothing(classes):
    before = line(160, 40, classes)
    swap = {"a": "b", "b": "a"}
    now = [replace(each, classes=np.array([swap.get(name, name) for name in each.classes], str)) for each in before]
    champion = evidence(now, [[(name, *BOX, 0.9) for name in each.classes] for each in before])
    labels = LabelChanges.between([replace(each, split="test") for each in before], now)
    assert decide(model(now), champion, GATE, History(1)).outcome == "promoted", "if the labels had always been so"
    decision = decide(model(now), champion, GATE, History(1, labels=labels))
    assert decision.outcome == "inconclusive" and "labels have changed" in decision.reasons[0]


def test_changed_labels_are_found_on_images_that_were_saved_anew():
    before = [part([("a", *BOX)], f"old{n}", file=f"lot/{n}.png") for n in range(3)]
    now = [part([("b", *BOX)], "new0", file="lot/0.png"), part([("b", *BOX)], "new1", file="lot/1.jpg")]
    now += [part([("a", 20, 20, 60, 60)], "new2", file="lot/2.png", size=(200, 200)), part([], "new3", file="3.png")]
    labels = LabelChanges.between([replace(each, split="test") for each in before], now)
    assert labels.known.tolist() == [True, True, True, False] and labels.changed.tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("figure", "cap", "barely", "clearly"), [("latency_ms", 50, 50.1, 80), ("robustness_drop", 0.1, 0.13, 0.6)]
)
def test_only_a_clear_failure_of_an_optional_cap_lets_a_weaker_model_in(figure, cap, barely, clearly):
    parts, params = line(30, 20), GateParams(**{f"max_{figure}": cap})
    candidate = replace(model(parts, misplaced=[0, 1]), **{figure: 0})

    def against(value):
        return decide(candidate, replace(model(parts), **{figure: value}), params, History(1))

    assert [against(value).outcome for value in (barely, math.nan)] == ["inconclusive"] * 2
    assert against(clearly).outcome == "promoted" and not against(clearly).ahead, "nor is the next one held to it"


@pytest.mark.parametrize("kind", ["a good class", "class-agnostic"])
def test_a_class_that_the_champion_passed_hides_no_escapes_of_the_others(kind):
    parts = line(300, classes="abc")

    def finding(escapes, good=()):
        names = dict.fromkeys("abc", "defect") if kind == "class-agnostic" else {name: name for name in "abc"}
        card = Card(tuple(sorted(set(names.values()))), 100, good, class_agnostic=kind == "class-agnostic")
        rows = [[(names[n], *BOX, 0.3 if row in escapes else 0.9) for n in p.classes] for row, p in enumerate(parts)]
        return trial(card, rows).evidence(parts, (), one_class_too=card.class_agnostic)

    champion = finding(range(2, 300, 3), good=("c",))
    assert decide(finding([]), champion, GATE).outcome == "promoted"
    decision = decide(finding(range(0, 87, 3)), champion, GATE)
    assert decision.outcome == "inconclusive" and "shown to let more parts escape" in decision.reasons[0]


def test_the_champions_own_network_at_a_lower_threshold_needs_no_large_test():
    parts = line(20, 20)

    def outcome(threshold, sha256="same", nms="hard", misplaced=()):
        own = model(parts, faint=[0], misplaced=misplaced, threshold=threshold)
        champion = model(parts, faint=[0])
        own = replace(own, card=replace(own.card, sha256=sha256, nms=nms))
        return decide(own, replace(champion, card=replace(champion.card, sha256="same")), GATE).outcome

    assert outcome(0.2) == outcome(0.4) == "promoted"
    assert outcome(0.6) == outcome(0.2, sha256="other") == outcome(0.2, nms="linear") == "inconclusive"
    assert outcome(0.2, misplaced=[1]) == "inconclusive", "another runtime gave other boxes"


def test_a_clear_loss_against_an_earlier_champion_asks_for_no_more_images():
    parts = line()
    weak = model(parts, misplaced=range(30))
    decision = decide(weak, weak, GATE, History(2, earlier={1: model(parts)}))
    assert ruling(decision) == ("inconclusive", 5) and decision.more_images is None
    assert "significantly worse than version 1" in decision.reasons[0]


def test_a_few_mended_labels_or_nudged_boxes_stop_nothing():
    now = line()
    before = [replace(each, split="test", boxes=each.boxes + 1, classes=np.char.upper(each.classes)) for each in now]
    before[0] = replace(before[0], boxes=before[0].boxes + 40)
    labels = LabelChanges.between(before, now)
    assert labels.changed.nonzero()[0].tolist() == [0]
    assert decide(model(now), model(now, faint=[0]), GATE, History(1, labels=labels)).outcome == "promoted"


def test_a_champion_that_saw_the_whole_test_cannot_be_replaced_unasked():
    assert decide(model(line()), None, GATE, History(version=3)).outcome == "inconclusive"


def test_attempts_share_a_bounded_risk():
    risks = [1 - attempt_confidence(attempt) for attempt in range(1, 100_000)]
    assert risks[0] == pytest.approx(0.05) and sum(risks[:31]) <= 0.1 + 1e-9 and sum(risks) < 0.151
    parts = line()
    decision = decide(model(parts), model(parts), GATE, History(1, attempt=2))
    assert decision.outcome == "inconclusive" and "99.8% confidence" in check(decision, "escape_difference").message


@pytest.mark.parametrize("fault", ["faint", "misplaced"])
def test_a_chain_of_champions_cannot_slide_past_the_margin(fault):
    parts = line(2000, 20)
    models = {version: model(parts, **{fault: range(200 * version, 220 * version + 120)}) for version in range(1, 8)}
    params = GateParams(margin=0.06)
    history = History(1)
    while (decision := decide(models[history.version + 1], models[history.version], params, history)).ahead:
        assert decision.ahead == (1,)
        history = History(history.version + 1, earlier={1: models[1]})
    assert 1 < history.version < 7 and "version 1, which scored better" in decision.reasons[0]


def test_a_class_agnostic_model_is_compared_on_one_class_and_never_replaces_one_with_classes():
    parts = line()

    def tried(names, misplaced=()):
        card = Card(tuple(sorted(set(names.values()))), 100, class_agnostic="defect" in names.values())
        rows = [
            [(names[n], *(BESIDE if row in misplaced else BOX), 0.9) for n in p.classes] for row, p in enumerate(parts)
        ]
        return trial(card, rows).evidence(parts, (), one_class_too=True)

    agnostic, named = dict.fromkeys("ab", "defect"), {"a": "a", "b": "b"}
    assert Metrics(tried(agnostic)).ap() == {"defect": 1} and list(Metrics(tried(agnostic)).misses) == ["a", "b"]
    assert decide(tried(agnostic), None, GATE).outcome == "promoted"
    assert decide(tried(agnostic), tried(named), GATE).outcome == "inconclusive"
    assert decide(tried(agnostic, range(30)), tried(named), GATE).outcome == "rejected"
    assert decide(tried(named), tried(agnostic), GATE).outcome == "promoted"
    assert decide(tried(named, range(30)), tried(agnostic), GATE).outcome == "rejected"


@pytest.mark.parametrize("images", [20, 50])
def test_a_candidate_behind_a_perfect_champion_is_not_promoted_on_a_small_test(images):
    draw = made_up(SimulatedModel(0.02, 0.03, 0), SimulatedModel(0, 0, 0))
    assert [cell.by_night[0] for cell in simulate([whole_gate, map_rule], draw, images, trials=20)] == [0, 0]


def test_only_a_test_that_is_too_small_leaves_the_candidate_open_to_a_shadow_test():
    parts = line(60, 60)
    champion = model(parts)

    def is_open(candidate, rival=champion, **history):
        decision = decide(candidate, rival, GATE, History(2, **history))
        assert decision.outcome == "inconclusive"
        return decision.open_to_shadow

    assert is_open(model(parts, faint=[0]))
    assert not is_open(model(parts, misplaced=range(6))), "a lower mAP50 at 95%, which is too little to reject it"
    weak = model(parts, misplaced=range(16))
    assert is_open(weak, weak) and not is_open(weak, weak, earlier={1: champion})
    few = line(60, 5)
    assert not is_open(model(few), model(few)), "its overkill was never measured"
