"""Models without defect classes, and test parts without boxes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import mannwhitneyu

from benchmarks.held_out_simulation import SHAPES, simulate
from defectflow.config.gate import GateParams
from defectflow.data.renaming import Renaming
from defectflow.evaluation.gate import History, decide
from defectflow.evaluation.held_out import GoodScores, overkill_rank, score_at_rank
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import score_models
from defectflow.evaluation.shipped import ShippedModel
from defectflow.evaluation.threshold import fit_threshold
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from tests.evaluation.contests import BOX, GATE, check, failed, line, model, ruling
from tests.making import part, trial
from tests.runtime.small_model import BRIGHT, write_small_model

GOOD_PARTS = Card(("anomaly",), 100, kind="good-parts")
BESIDE = Card(("a", "anomaly"), 100, anomaly_size=100)
ELSEWHERE = (70, 70, 90, 90)


def scoring(scores, card=GOOD_PARTS, **more):
    return trial(card, [[("anomaly", *ELSEWHERE, score)] for score in scores], **more)


def unusual(parts, wrong=()):
    """A good-parts model that is right on all but these parts, and never looks at the right place."""
    scores = [0.9 if each.is_defective(()) != (row in wrong) else 0.1 for row, each in enumerate(parts)]
    return scoring(scores).evidence(parts, ()).expecting("ab")


def unboxed(count):
    return [replace(part([], f"ng{number}"), tags=("defect",)) for number in range(count)]


def test_a_model_without_classes_is_judged_on_its_verdicts_though_the_test_has_boxes():
    evidence = unusual(line(20, 20))
    figures = Metrics(evidence).figures()
    assert (figures.map50, figures.map50_95, figures.ap50, figures.miss_rate) == (None, None, {}, {})
    decision = decide(evidence, None, GATE)
    assert ruling(decision) == ("promoted", 3) and (figures.accuracy, figures.auroc) == (1, 1)
    assert [each.name for each in decision.checks] == ["accuracy", "escape_rate", "overkill_rate"]
    assert failed(decide(unusual(line(20, 20), range(3)), None, GATE)) == ["escape_rate"]


def test_auroc_is_that_of_the_scores_with_ties_counted_half():
    scores = np.random.default_rng(0).integers(1, 9, 60) / 10
    expected = mannwhitneyu(scores[:25], scores[25:]).statistic / (25 * 35)
    assert Metrics(scoring(scores).evidence(line(25, 35), ())).auroc == pytest.approx(expected)
    assert Metrics(scoring(scores).evidence(line(0, 60), ())).auroc is None
    assert Metrics(scoring([0, 0.9, 0.2], frame_faults=[0]).evidence(line(2, 1), ())).auroc == 1


def test_an_ng_part_without_boxes_counts_for_verdicts_and_never_against_ap():
    parts = line(20, 20, "a") + unboxed(10)
    rows = [[("a", *BOX, 0.8)]] * 20 + [[]] * 20 + [[("a", *BOX, 0.9)]] * 7 + [[]] * 3
    figures = Metrics(trial(Card(("a",), 100), rows).evidence(parts, ())).figures()
    assert (figures.map50, figures.escape_rate, figures.accuracy, figures.miss_rate) == (1, 0.1, 0.94, {"a": 0})


def test_two_detectors_are_compared_on_verdicts_where_the_test_has_no_box():
    parts = unboxed(30) + line(0, 30)
    own, other = (trial(Card(("a",), 100), [[("a", *BOX, 0.9)]] * n + [[]] * (60 - n)) for n in (30, 22))
    assert ruling(decide(own.evidence(parts, ()), other.evidence(parts, ()), GATE)) == ("promoted", 6)


@pytest.mark.parametrize("history", [History(), History(version=1)])
def test_without_a_defective_part_the_model_is_at_best_a_challenger(history):
    parts = line(0, 30)
    decision = decide(unusual(parts), None, GateParams(max_escape_rate=1), history)
    assert ruling(decision) == ("inconclusive", 2) and len(decision.reasons) == 1
    assert "escapes cannot be measured" in decision.reasons[0]
    assert failed(decide(unusual(parts, range(4)), None, GATE, history)) == ["overkill_rate"]


def test_a_detector_and_a_good_parts_model_take_over_from_each_other():
    parts = line(100, 100)
    assert ruling(decide(model(parts), unusual(parts, range(8)), GATE)) == ("promoted", 6)
    assert ruling(decide(unusual(parts), model(parts, faint=range(8)), GATE)) == ("promoted", 6)
    assert ruling(decide(unusual(parts, range(8)), model(parts), GATE)) == ("rejected", 4)
    assert ruling(decide(model(parts, faint=range(8)), unusual(parts), GATE)) == ("rejected", 4)


def test_a_tie_on_verdicts_must_be_shown_in_overkill_too():
    assert ruling(decide(unusual(line()), model(line()), GATE)) == ("promoted", 6)
    parts = line(200, 20)
    decision = decide(unusual(parts), model(parts), GATE)
    assert ruling(decision) == ("inconclusive", 7) and not check(decision, "overkill_difference").passed
    assert decision.more_images


def test_a_class_agnostic_detector_can_be_held_against_a_good_parts_model():
    parts = line(100, 100)
    agnostic = trial(Card(("defect",), 100, class_agnostic=True), [[("defect", *BOX, 0.9)]] * 100 + [[]] * 100)
    own, other = score_models([agnostic, scoring([0.9] * 90 + [0.1] * 110)], parts, (), Rules(), parts)
    assert ruling(decide(own.evidence, other.evidence, GATE)) == ("promoted", 6)


@pytest.mark.parametrize("shape", SHAPES)
def test_held_out_good_parts_keep_nine_tests_in_ten_within_the_cap_and_waste_little_of_it(shape):
    met, overkill = simulate(shape, parts=50, cap=0.1, trials=300)
    assert met >= 0.9 and overkill > 0.03


def test_the_good_parts_threshold_ignores_defective_parts_and_a_waived_cap():
    good = np.linspace(0.2, 0.5, 100).tolist()
    alone = fit_threshold(scoring(good), line(0, 100), GATE).card
    assert 0.47 < alone.threshold < 0.5 and "100 held-out good parts" in alone.threshold_note
    assert fit_threshold(scoring([0.3] * 5 + good), line(5, 100), GATE).card.threshold == alone.threshold
    assert fit_threshold(scoring(good), line(0, 100), GateParams(max_overkill_rate=1)).card == alone
    assert fit_threshold(scoring(good), line(0, 100), GateParams(max_overkill_rate=0.01)).card.threshold > 0.5
    refusing = fit_threshold(scoring(good, frame_faults=range(3)), line(0, 100), GATE)
    assert refusing.card.threshold > alone.threshold


def test_left_out_training_parts_keep_one_odd_good_part_from_setting_the_threshold():
    good = scoring([*np.linspace(0.2, 0.5, 29), 0.8])
    left_out = GoodScores(np.linspace(0.2, 0.5, 100), np.arange(100))
    card = fit_threshold(good, line(0, 30), GATE, 30, left_out).card
    assert 0.47 < card.threshold < 0.51 and "130 held-out good parts" in card.threshold_note


@pytest.mark.parametrize("bias", [0.0, 1.0])
def test_left_out_parts_that_score_too_high_neither_break_the_cap_nor_waste_it(bias):
    random = np.random.default_rng(0)
    rank = overkill_rank(120, 30, 0.1)
    overkills = []
    for _ in range(300):
        validation = GoodScores(expit(random.normal(size=30)), np.arange(30))
        left_out = GoodScores(expit(random.normal(bias, size=90)), np.arange(90))
        overkills.append(np.mean(expit(random.normal(size=30)) >= score_at_rank(*validation.joined(left_out), rank)))
    assert np.mean(np.array(overkills) <= 0.1) >= 0.9 and np.mean(overkills) > 0.02


def test_only_a_few_far_out_parts_are_strays():
    usual = np.linspace(0.4, 0.5, 40)
    assert not GoodScores(usual, np.arange(40)).strays().any()
    assert GoodScores(np.append(usual, 0.9), np.arange(41)).strays().nonzero()[0].tolist() == [40]
    assert not GoodScores(np.append(usual, [0.9] * 8), np.arange(48)).strays().any(), "a variant of the product"


def test_a_detector_and_the_network_beside_it_share_one_overkill_budget():
    parts = line(50, 200, "a")

    def fitted(alarms):
        found = [[("a", *BOX, 0.8)]] * 50 + [[("a", *BOX, 0.9)]] * alarms + [[]] * (200 - alarms)
        rows = [[*each, ("anomaly", *ELSEWHERE, 0.2 + row / 1000)] for row, each in enumerate(found)]
        return fit_threshold(trial(BESIDE, rows), parts, GATE)

    quiet = fitted(0)
    noisy = fitted(6)
    assert 8 <= quiet.evidence.overkilled.sum() == noisy.evidence.overkilled.sum() <= 14
    assert quiet.card.anomaly_threshold < noisy.card.anomaly_threshold
    assert fitted(15).card.anomaly_threshold < 0.45, "a detector that spends the budget does not silence the other"
    assert list(quiet.evidence.matches) == ["a"] and quiet.evidence.right[:50].all()


def test_an_unknown_defect_that_only_the_network_beside_finds_is_no_escape_and_no_miss():
    parts = line(20, 20, "b")
    rows = [[("anomaly", *BOX, 0.35)]] * 20 + [[("anomaly", *BOX, 0.25)]] * 20
    figures = Metrics(trial(replace(BESIDE, anomaly_threshold=0.3), rows).evidence(parts, ())).figures()
    assert (figures.accuracy, figures.auroc, figures.miss_rate, figures.map50) == (1, 1, {"b": 0}, 0)


def test_a_champions_classes_are_renamed_or_ignored_and_its_verdict_stays(tmp_path):
    folder = write_small_model(tmp_path / "model")
    renamed = ShippedModel(folder, ["Ding"], Renaming({"dent": "ding"}))
    assert renamed.card.classes == ("Ding",) and renamed.inspect(BRIGHT).detections.classes.tolist() == ["Ding"]
    ignoring = ShippedModel(folder, [], Renaming({"dent": None}))
    assert ignoring.card.good_classes == ("dent",) and ignoring.inspect(BRIGHT).verdict == "NG"
