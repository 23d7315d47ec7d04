"""The floors and caps that a model must meet by itself."""

import math
from dataclasses import replace

import numpy as np
import pytest

from defectflow.config.gate import GateParams
from defectflow.config.loading import load_params
from defectflow.errors import InputError
from defectflow.evaluation.gate import decide
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions
from defectflow.runtime import Card
from tests.evaluation.contests import BOX, GATE, check, failed, line, model, ruling
from tests.making import evidence, part

FAR = (60, 60, 90, 90)


def test_a_model_that_finds_nothing_is_rejected_at_95_percent_accuracy():
    blind = evidence(line(5, 95), [[]] * 100)
    assert (Metrics(blind).headlines()["accuracy"], Metrics(blind).headlines()["escape_rate"]) == (0.95, 1)
    assert ruling(decide(blind, None, GATE)) == ("rejected", 1)
    decision = decide(evidence(line(10, 190), [[]] * 200), None, GATE)
    assert failed(decision) == ["map50", "escape_rate", "miss_rate a", "miss_rate b"]
    assert "90.0 points above gate.max_escape_rate" in decision.reasons[1]


def test_a_cap_is_met_at_its_value_and_not_past_it():
    parts = line()
    assert decide(model(parts, alarms=range(200, 220)), None, GATE).outcome == "promoted"
    assert failed(decide(model(parts, alarms=range(200, 221)), None, GATE)) == ["overkill_rate"]


@pytest.mark.parametrize("good", [0, 1, 9])
@pytest.mark.parametrize("cap_bounds", [False, True])
def test_a_cap_that_the_test_cannot_measure_is_not_met(good, cap_bounds):
    parts = line(good=good)
    always_ng = model(parts, alarms=range(200, 209))
    for champion in (None, model(parts)):
        decision = decide(always_ng, champion, GateParams(cap_bounds=cap_bounds))
        assert ruling(decision) == ("inconclusive", 2) and check(decision, "overkill_rate").passed is None
        assert f"{10 - good} more good parts" in decision.reasons[0]
    assert decide(always_ng, None, GateParams(max_overkill_rate=1, cap_bounds=cap_bounds)).outcome == "promoted"


def test_ten_groups_measure_a_cap_and_asking_for_fewer_defects_does_not_waive_it():
    assert decide(model(line(10, 10)), None, GATE).outcome == "promoted"
    assert decide(model(line(9, 10)), None, GateParams(min_defective_parts=1)).outcome == "inconclusive"
    assert decide(model(line(9, 10)), None, GateParams(min_defective_parts=1, max_escape_rate=1)).outcome == "promoted"


def test_bounds_can_face_the_caps():
    strict = GateParams(cap_bounds=True)
    assert failed(decide(model(line(28, 29)), None, strict)) == ["escape_rate"]
    assert decide(model(line(29, 29)), None, strict).outcome == "promoted"


def test_no_defective_part_or_a_failed_network_rejects():
    assert ruling(decide(evidence(line(0), [[]] * 200, ["a"]), None, GATE)) == ("rejected", 1)
    own = model(line())
    broken = replace(own, failed=np.arange(len(own)) == 399)
    assert math.isnan(Metrics(broken).map50) and ruling(decide(broken, None, GATE)) == ("rejected", 1)


def test_a_refused_frame_is_overkill_on_a_good_part_and_neither_an_escape_nor_right_on_a_bad_one():
    own = model(line(20, 20), faint=[0], frame_faults=[0, 1, 20, 21, 22])
    assert own.verdict[[0, 1, 20]].tolist() == ["ERROR", "NG", "ERROR"]
    figures = Metrics(own).headlines()
    assert (figures["escape_rate"], figures["overkill_rate"], figures["accuracy"]) == (0, 0.15, 0.9)
    assert failed(decide(own, None, GATE)) == ["overkill_rate"]


@pytest.mark.parametrize(
    ("figure", "value"), [("latency_ms", 12.0), ("robustness_drop", 0.3), ("robustness_drop", math.nan)]
)
def test_optional_caps(figure, value):
    own = replace(model(line()), **{figure: value})
    assert decide(own, None, GATE).outcome == "promoted"
    assert failed(decide(own, None, GateParams(**{f"max_{figure}": 0.2}))) == [figure]


@pytest.mark.parametrize("rate", ["escape_rate", "overkill_rate"])
def test_robustness_covers_both_rates(rate):
    clean = {"map50": 1, "accuracy": 1, "escape_rate": 0, "overkill_rate": 0}
    trial = Predictions(Card(("a",), 100), [], [], {"clean": clean, "dark": clean | {"accuracy": 0.96, rate: 1}})
    assert trial.robustness_drop == 1


def test_copies_do_not_pass_for_evidence():
    decision = decide(model(line(200, copies=25)), None, GATE)
    assert ruling(decision) == ("inconclusive", 2) and decision.more_images == 100


def test_one_word_has_one_figure():
    parts = line(100, 0, copies=10) + [part([("a", *BOX)], f"lone{n}") for n in range(2)] + line(0, 40)
    own = model(parts, faint=[100, 101])
    decision = decide(own, None, GATE)
    assert check(decision, "escape_rate").value == Metrics(own).headlines()["escape_rate"] == 2 / 102
    assert failed(decision) == ["escape_rate_by_group"] and "counted once, is 16.7%" in decision.reasons[0]
    assert "would prove" not in check(decision, "overkill_rate").message, "40 good parts have proved it"
    assert "29 good parts would prove" in check(decide(model(line(20, 20)), None, GATE), "overkill_rate").message


def with_pinholes(count, found, name="pinhole"):
    """Each pinhole is beside another defect, so that its part is NG even if it is missed."""
    parts = [part([("a", *BOX), ("pinhole", *FAR)], f"both{n}") for n in range(count)] + line(40, 40)
    rows = [[(each.classes[0], *BOX, 0.9)] if len(each.classes) else [] for each in parts]
    for row in rows[:found]:
        row.append((name, *FAR, 0.8))
    return evidence(parts, rows, ["a", "b", "pinhole"]).expecting(["pinhole"])


def test_a_model_that_is_blind_to_one_class_is_rejected_by_name():
    decision = decide(with_pinholes(52, found=0), None, GATE)
    assert failed(decision) == ["miss_rate pinhole"] and "pinhole is 100.0%" in decision.reasons[0]
    assert decide(with_pinholes(52, found=26), None, GATE).outcome == "promoted"
    assert decide(with_pinholes(52, found=25), None, GATE).outcome == "rejected"
    assert decide(with_pinholes(52, found=52, name="b"), None, GateParams(min_map50=0)).outcome == "promoted"


def test_each_class_can_have_its_own_cap():
    def outcome(setting):
        return decide(
            with_pinholes(10, found=8), None, load_params(None, [f"gate.max_miss_rate={setting}"]).gate
        ).outcome

    settings = ["0.2", "0.1", "{PinHole: 0.1}", "{a: 0}"]
    assert list(map(outcome, settings)) == ["promoted", "rejected", "rejected", "promoted"]
    for wrong in ("{a: 2}", "half", "[0.1]"):
        with pytest.raises(InputError, match=r"^gate\.max_miss_rate"):
            outcome(wrong)


@pytest.mark.parametrize(
    ("count", "found", "cap", "outcome"),
    [(4, 1, 0.5, "promoted"), (4, 0, 0.5, "inconclusive"), (0, 0, 0.5, "inconclusive"), (4, 0, 1, "promoted")],
)
def test_a_class_with_few_test_parts_is_named_as_unproven(count, found, cap, outcome):
    decision = decide(with_pinholes(count, found), None, GateParams(max_miss_rate={"pinhole": cap}))
    assert decision.outcome == outcome and any("pinhole is unproven" in reason for reason in decision.reasons)


def test_good_classes_count_in_no_figure():
    parts = [part([("a", *BOX), ("sound", *FAR)], f"g{n}") for n in range(20)]
    metrics = Metrics(evidence(parts, [[("sound", *FAR, 0.9), ("sound", *BOX, 0.9)]] * 20, good_classes=("sound",)))
    assert metrics.ap() == {"a": 0} and metrics.map50 == 0
    assert {name: rate.value for name, rate in metrics.misses.items()} == {"a": 1}


def test_a_faint_box_that_covers_a_defect_by_chance_does_not_find_it():
    parts = [part([("pinhole", 50, 50, 54, 54)], f"g{n}") for n in range(3)]
    rows = [[("a", 0, 0, 99, 99, 0.05)], [("a", 0, 0, 99, 99, 0.5)], [("a", 49, 49, 55, 55, 0.05)]]
    assert Metrics(evidence(parts, rows, threshold=0.01)).misses["pinhole"].errors == 1


def test_a_rejection_also_names_what_would_stop_the_next_try():
    decision = decide(model(line(20, 0), faint=range(10)), None, GATE)
    assert decision.outcome == "rejected" and "set gate.max_overkill_rate to 1" in decision.reasons[-1]
