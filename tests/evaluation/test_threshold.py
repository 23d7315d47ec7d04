import numpy as np
import pytest

from defectflow.config.gate import GateParams
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.threshold import fit_threshold
from defectflow.runtime import Card
from tests.evaluation.contests import BOX, line
from tests.making import part, trial

FAR = (60, 60, 90, 90)


def fitted(bad, good, frame_faults=(), **settings):
    """From each image's top score: the card, and the figures at its threshold."""
    parts = line(len(bad), len(good), classes="a")
    rows = [[("a", *BOX, score)] * bool(score) for score in (*bad, *good)]
    result = fit_threshold(trial(Card(("a",), 100), rows, frame_faults), parts, GateParams(**settings))
    return result.card, Metrics(result.evidence).headlines()


@pytest.mark.parametrize(
    ("bad", "good", "cost", "expected"),
    [
        ([0.8, 0.9], [0.0, 0.2], 1, 0.5),
        ([0.3, 0.9], [0.1, 0.4], 1, 0.65),
        ([0.3, 0.9], [0.1, 0.4], 2, 0.2),
        ([0.0, 0.7], [0.0], 1, 0.3505),
    ],
)
def test_the_threshold_minimises_cost_in_the_middle_of_a_gap(bad, good, cost, expected):
    assert fitted(bad, good, escape_cost=cost)[0].threshold == pytest.approx(expected)


def test_the_threshold_meets_the_caps_with_room_whatever_an_escape_costs():
    bad = [*np.linspace(0.006, 0.05, 8), *np.linspace(0.3, 0.9, 92)] + [0.9] * 100
    good = [0.001] * 62 + [*np.linspace(0.01, 0.1, 138)]
    assert fitted(bad, good, escape_cost=100, max_overkill_rate=1)[1]["overkill_rate"] == 0.69
    card, figures = fitted(bad, good, escape_cost=100)
    assert figures["overkill_rate"] == 0 and figures["escape_rate"] == 0.04 and "meet the caps" in card.threshold_note
    bad[:8] = np.linspace(0.06, 0.099, 8)
    assert 0 < fitted(bad, good, escape_cost=100)[1]["overkill_rate"] <= 0.07


def test_the_note_says_when_no_threshold_meets_the_caps():
    scores = np.linspace(0.1, 0.9, 50)
    assert "none meets both caps" in fitted(scores, scores)[0].threshold_note


def test_a_refused_frame_does_not_pull_the_threshold_down():
    bad, good = [0.05, 0.9], [0.01, 0.02]
    assert fitted(bad, good)[0].threshold < 0.05 < fitted(bad, good, frame_faults=[0])[0].threshold


def test_without_good_parts_a_quarter_of_the_cap_may_escape():
    card, figures = fitted(np.arange(1, 81) / 100, [])
    assert card.threshold == pytest.approx(0.03) and figures["escape_rate"] == 2 / 80
    assert "false alarms were never measured" in card.threshold_note


@pytest.mark.parametrize(
    ("good", "faint", "found"), [(20, 0.3, True), (0, 0.3, True), (0, 0.01, False), (20, 0.01, False)]
)
def test_the_threshold_falls_for_a_faint_class_but_not_to_noise(good, faint, found):
    parts = [part([("a", *BOX), ("b", *FAR)], f"g{n}") for n in range(20)] + line(0, good)
    rows = [[("a", *BOX, 0.9), ("b", *FAR, faint)]] * 20 + [[]] * good
    assert (fit_threshold(trial(Card(("a", "b"), 100), rows), parts, GateParams()).card.threshold < faint) == found


def test_a_stored_trial_keeps_the_verdicts_that_its_runtime_gave(tmp_path):
    first = trial(Card(("a",), 100), [[("a", *BOX, 0.9)], [("a", *BOX, 0.2)], []], frame_faults=[2])
    Predictions(Card(("a",), 100, threshold=0.1), [], first.inspections).save(tmp_path / "trial.npz")
    loaded = Predictions.load(tmp_path / "trial.npz")
    assert loaded.evidence(line(3, 0, "a"), ()).verdict.tolist() == ["NG", "OK", "ERROR"]
    assert loaded.inspections[2].signals.frame_fault == "dark"
