import math
from dataclasses import replace

import numpy as np
import pytest

from defectflow.config.gate import GateParams
from defectflow.evaluation.bootstrap import holm
from defectflow.evaluation.gate import decide
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.trial import Trial
from defectflow.runtime import Card, Inspection
from tests.making import detections, evidence, part

BOX, ELSEWHERE = (10, 10, 30, 30), (60, 60, 90, 90)
GATE = GateParams()


def line(bad=200, good=200, classes="ab", copies=1):
    defective = [part([(classes[index % len(classes)], *BOX)], f"bad{index // copies}") for index in range(bad)]
    return defective + [part([], f"good{index}") for index in range(good)]


def model(parts, faint=(), misplaced=(), alarms=(), classes=None):
    """Perfect, but that some defects score too low or lie elsewhere, and some good parts raise an alarm."""
    rows = [
        [
            (name, *(ELSEWHERE if index in misplaced else BOX), 0.3 if index in faint else 0.7 + index * 37 % 100 / 400)
            for name in each.classes
            if classes is None or name in classes
        ]
        + [("a", *BOX, 0.55)] * (index in alarms)
        for index, each in enumerate(parts)
    ]
    return evidence(parts, rows, classes)


def ruling(decision):
    return decision.outcome, decision.rule


def failed(decision):
    return [check.name for check in decision.checks if check.passed is False]


def test_a_model_that_finds_nothing_is_rejected_at_95_percent_accuracy():
    parts = line(5, 95)
    blind = evidence(parts, [[]] * 100)
    assert (Metrics(blind).headlines()["accuracy"], Metrics(blind).headlines()["escape_rate"]) == (0.95, 1)
    decision = decide(blind, None, GATE)
    assert ruling(decision) == ("rejected", 1) and failed(decision) == ["map50", "escape_rate"]
    assert "90.0% above gate.max_escape_rate" in decision.reasons[1]


def test_a_cap_is_met_at_its_value_and_not_past_it():
    parts = line()
    assert decide(model(parts, alarms=range(200, 220)), None, GATE).outcome == "promoted"
    assert failed(decide(model(parts, alarms=range(200, 221)), None, GATE)) == ["overkill_rate"]


def test_overkill_without_good_parts_is_not_measurable():
    own = model(line(good=0))
    decision = decide(own, None, GATE)
    (check,) = (check for check in decision.checks if check.name == "overkill_rate")
    assert ruling(decision) == ("promoted", 3)
    assert (check.passed, check.value) == (None, None) and "not measurable" in check.message
    assert decide(own, None, GateParams(cap_bounds=True)).outcome == "rejected"


def test_bounds_can_face_the_caps():
    strict = GateParams(cap_bounds=True)
    assert failed(decide(model(line(28, 29)), None, strict)) == ["escape_rate"]
    assert decide(model(line(29, 29)), None, strict).outcome == "promoted"


def test_no_defective_part_or_no_verdict_rejects():
    assert ruling(decide(evidence(line(0), [[]] * 200, ["a"]), None, GATE)) == ("rejected", 1)
    own = model(line())
    broken = replace(own, failed=np.arange(len(own)) == 399)
    assert math.isnan(Metrics(broken).map50) and ruling(decide(broken, None, GATE)) == ("rejected", 1)


@pytest.mark.parametrize(
    ("figure", "value"), [("latency_ms", 12.0), ("robustness_drop", 0.3), ("robustness_drop", math.nan)]
)
def test_optional_caps(figure, value):
    own = replace(model(line()), **{figure: value})
    assert decide(own, None, GATE).outcome == "promoted"
    assert failed(decide(own, None, GateParams(**{f"max_{figure}": 0.2}))) == [figure]


def test_copies_do_not_pass_for_evidence():
    decision = decide(model(line(200, copies=25)), None, GATE)
    assert ruling(decision) == ("inconclusive", 2) and decision.more_images == 100


def test_an_equal_or_better_model_is_promoted():
    parts = line()
    champion = model(parts, faint=[0], misplaced=range(1, 9))
    assert ruling(decide(champion, champion, GATE)) == ("promoted", 5)
    assert ruling(decide(model(parts), champion, GATE)) == ("promoted", 5)


def test_significantly_worse_in_map_or_in_cost_is_rejected():
    parts = line()
    for faults, where in [({"misplaced": range(20)}, "mAP50"), ({"alarms": range(200, 215)}, "verdict cost")]:
        decision = decide(model(parts, **faults), model(parts), GATE)
        assert ruling(decision) == ("rejected", 4) and where in decision.reasons[0]


def test_a_gain_in_one_class_does_not_hide_a_loss_in_another():
    parts = line()
    decision = decide(model(parts, misplaced=range(0, 50, 2)), model(parts, misplaced=range(1, 70, 2)), GATE)
    assert ruling(decision) == ("rejected", 4) and ["AP of a" in reason for reason in decision.reasons] == [True]


def test_a_small_test_cannot_tell_and_says_how_many_images_would():
    def contest(times):
        parts = line(40 * times, 40 * times)
        return decide(model(parts, misplaced=range(0, 40 * times, 40)), model(parts), GATE)

    doubt = contest(1)
    assert ruling(doubt) == ("inconclusive", 6) and f"About {doubt.more_images:,} more" in doubt.reasons[-1]
    assert contest(1 + math.ceil(doubt.more_images / 80)).outcome != "inconclusive"


def test_more_escapes_need_a_bound_within_the_margin():
    small, large = line(40, 40), line(400, 40)
    decision = decide(model(small, faint=[0]), model(small), GATE)
    assert ruling(decision) == ("inconclusive", 6) and failed(decision) == ["escape_difference"]
    assert decide(model(large, faint=[0]), model(large), GATE).outcome == "promoted"


def test_a_champion_that_now_fails_is_replaced():
    parts = line(40, 40)
    decision = decide(model(parts, misplaced=[0]), model(parts, alarms=range(40, 50)), GATE)
    assert ruling(decision) == ("promoted", 5) and "gate.max_overkill_rate" in decision.reasons[1]


def test_a_new_class_neither_breaks_the_comparison_nor_waves_the_candidate_through():
    parts = line(300, classes="abc")
    champion = model(parts, classes=["b", "a"])
    assert Metrics(champion).escapes.value > GATE.max_escape_rate
    assert ruling(decide(model(parts), champion, GATE)) == ("promoted", 5)
    assert decide(model(parts, misplaced=[0, 1, 3]), champion, GATE).outcome == "inconclusive"
    assert ruling(decide(model(parts, misplaced=range(30)), champion, GATE)) == ("rejected", 4)
    assert decide(model(parts), model(parts, classes=["z"]), GATE).outcome == "inconclusive"


def test_holm():
    assert holm({"a": 0.01, "b": 0.024, "c": 0.06}) == ["a", "b"]
    assert holm({"a": 0.02, "b": 0.021, "c": 0.022}) == []


def test_a_class_agnostic_model_is_compared_on_one_class_and_never_replaces_one_with_classes():
    parts = line()

    def tried(names, misplaced=()):
        card = Card(tuple(sorted(set(names.values()))), 100, class_agnostic="defect" in names.values())
        inspections = [
            Inspection(
                "OK", detections([(names[n], *(ELSEWHERE if row in misplaced else BOX), 0.9) for n in p.classes])
            )
            for row, p in enumerate(parts)
        ]
        trial = Trial(card, [], inspections, {"clean": {"map50": 1, "accuracy": 1}}, 0, (1, 1), 1)
        return trial.evidence(parts, (), one_class_too=True)

    agnostic, named = dict.fromkeys("ab", "defect"), {"a": "a", "b": "b"}
    assert Metrics(tried(agnostic)).ap() == {"defect": 1}
    assert decide(tried(agnostic), None, GATE).outcome == "promoted"
    assert decide(tried(agnostic), tried(named), GATE).outcome == "inconclusive"
    assert decide(tried(agnostic, range(30)), tried(named), GATE).outcome == "rejected"
    assert decide(tried(named), tried(agnostic), GATE).outcome == "promoted"
    assert decide(tried(named, range(30)), tried(agnostic), GATE).outcome == "rejected"
