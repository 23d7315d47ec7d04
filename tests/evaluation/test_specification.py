"""A plant's rules in the settings, the labels, the threshold and the gate."""

from dataclasses import replace

import numpy as np
import pytest

from defectflow.config.loading import load_params
from defectflow.data.dataset import Dataset
from defectflow.errors import InputError
from defectflow.evaluation.gate import decide
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions, score_models
from defectflow.evaluation.review import review_curve
from defectflow.evaluation.threshold import fit_threshold
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from defectflow.steps.rule_settings import rules_for
from tests.evaluation.contests import BOX, GATE, check, failed, line, ruling
from tests.making import part, trial

CARD = Card(("crack", "pore"), 100, sha256="network")
SMALL = (60, 60, 65, 65)
NO_SMALL_PORES = Rules(min_size={"pore": 10})


def welds(cracks=20, pores=20, good=20, pore=SMALL):
    boxes = [[("crack", *BOX)]] * cracks + [[("pore", *pore)]] * pores + [[]] * good
    return [part(each, f"g{number}") for number, each in enumerate(boxes)]


def finding(parts, rules=None, card=CARD, score=0.9):
    rows = [[(name, *box, score) for name, box in zip(each.classes, each.boxes, strict=True)] for each in parts]
    return trial(replace(card, rules=rules or Rules()), rows)


def contest(parts, rules, *predictions):
    candidate, *champion = (each.evidence for each in score_models(predictions, parts, (), rules, parts))
    return decide(candidate, champion[0] if champion else None, GATE)


def rules_of(*settings, parts=None):
    parts = parts or [part([("Crack", *BOX)]), part([("pore", *SMALL), ("seam", *BOX)]), part([("seam", *BOX)])]
    examples = [replace(each, split=split) for split in ("train", "val", "test") for each in parts]
    return rules_for(load_params(None, settings), Dataset(examples, ("seam",), []))


def test_classes_are_matched_whatever_their_case():
    rules = rules_of("rules.min_size={CRACK: 5}", "rules.thresholds={'Pore ': 0.7}", "rules.required=Seam")
    assert (rules.min_size, rules.thresholds, rules.required) == ({"Crack": 5}, {"pore": 0.7}, ("seam",))
    assert rules.frame_sizes == ((100, 100), (100, 100)) and not rules_of()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["rules.min_size={poer: 5}"], "Did you mean pore"),
        (["rules.thresholds={dent: 0.5}"], "It has Crack, pore, seam"),
        (["rules.thresholds={anomaly: 0.5}"], "will not have"),
        (["rules.min_size={anomaly: 5}", "train.unknown_defects=true"], "does not measure"),
        (["rules.min_size={seam: 5}"], "good class"),
        (["rules.min_size={pore: 0,5}"], "a point for decimals"),
        (["rules.min_size={pore: 5}", "train.class_agnostic=true"], "under the name 'defect'"),
        (["rules.required=seam", "train.class_agnostic=true"], "class_agnostic is on"),
        (["rules.required=pore"], "data.good_classes"),
        (["rules.min_size={crack: 3, pore: 3}", "rules.mm_per_pixel=0.1"], "every labelled defect.*measures 2 mm"),
        (["rules.region=[[80, 80], [99, 80], [99, 99]]"], "every labelled defect"),
        (["rules.region=[[0, 0], [200, 0], [0, 50]]"], r"\[200, 0\] outside the frame of 100 × 100"),
        (["rules.region=[[0, 0], [90, 0], [0, 50], [90, 70]]"], "crosses itself"),
        (["rules.region=[[0, 0], [1, 0], [1, 0.5]]"], "not as shares"),
        (["rules.region=[0, 0, 50, 50]"], "corners, such as"),
        (["rules.review_share=1"], "rules.review_share"),
    ],
)
def test_a_rule_that_cannot_be_right_is_refused_with_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        rules_of(*settings)


def test_a_region_needs_one_frame_size_and_a_size_rule_needs_boxes():
    mixed = [part([("pore", *BOX)]), part([("pore", *BOX)], file="large.png", size=(200, 200))]
    with pytest.raises(InputError, match=r"large\.png has 200 × 200"):
        rules_of("rules.region=[[0, 0], [50, 0], [50, 50], [0, 50], [0, 0]]", parts=mixed)
    assert rules_of("rules.min_size={pore: 5}", parts=mixed).frame_sizes == ((100, 100), (200, 200))
    with pytest.raises(InputError, match="taught no boxes"):
        rules_of("rules.min_size={pore: 5}", parts=[part()])
    few_boxes = [part(), part([("pore", *BOX), ("seam", *BOX)]), replace(part(), tags=("defect",))]
    with pytest.raises(InputError, match="needs a detector"):
        rules_of("rules.required=seam", parts=few_boxes)
    assert rules_of("rules.thresholds={anomaly: 0.6}", parts=[part()]).thresholds == {"anomaly": 0.6}


def test_one_size_for_a_class_agnostic_model_reads_the_labels_of_every_class():
    rules = rules_of("rules.min_size={defect: 10}", "train.class_agnostic=true")
    parts = welds()
    rows = [[("defect", *box, 0.9) for box in each.boxes] for each in parts]
    evidence = trial(Card(("defect",), 100, class_agnostic=True, rules=rules), rows).evidence(parts, ())
    assert evidence.defective.sum() == 20 and evidence.right.all()


def test_a_part_within_the_specification_is_good_and_its_class_has_no_cap():
    parts = welds()
    blind_to_pores = trial(replace(CARD, rules=NO_SMALL_PORES), [[("crack", *BOX, 0.9)]] * 20 + [[]] * 40)
    for predictions in (finding(parts, NO_SMALL_PORES), blind_to_pores):
        figures = Metrics(predictions.evidence(parts, ())).figures()
        assert (figures.map50, figures.accuracy, figures.auroc, figures.miss_rate) == (1, 1, 1, {"crack": 0})
        assert ruling(contest(parts, NO_SMALL_PORES, predictions)) == ("promoted", 3)


@pytest.mark.parametrize(("large", "small", "passed"), [(2, 20, True), (5, 20, False), (2, 0, False)])
def test_only_a_class_that_the_rules_leave_too_few_of_is_spared_the_floor_on_map(large, small, passed):
    parts = welds(pores=small) + [part([("pore", *BOX)], f"large{number}") for number in range(large)]
    rows = [[("crack", *BOX, 0.9)]] * 20 + [[]] * (len(parts) - 20)
    evidence = trial(replace(CARD, rules=NO_SMALL_PORES), rows).evidence(parts, ())
    decision = decide(evidence, None, GATE.model_copy(update={"min_map50": 0.6}))
    assert check(decision, "map50").passed is passed
    assert decision.outcome != "promoted"  # none of the pores that count was found


def test_a_changed_rule_replaces_a_champion_that_ships_the_old_one():
    parts = welds()
    looser = contest(parts, NO_SMALL_PORES, finding(parts, NO_SMALL_PORES), finding(parts))
    assert ruling(looser) == ("promoted", 6) and "verdict cost is shown to be lower" in looser.reasons[1]
    stricter = contest(parts, Rules(), finding(parts), finding(parts, NO_SMALL_PORES))
    assert ruling(stricter) == ("promoted", 6) and "no rule is looser" in stricter.reasons[2]


def test_the_champions_network_under_a_looser_rule_needs_proof_like_any_other():
    parts = welds(pore=BOX)
    assert ruling(contest(parts, NO_SMALL_PORES, finding(parts, NO_SMALL_PORES), finding(parts))) == ("inconclusive", 7)
    higher = Rules(thresholds={"pore": 0.8})
    assert ruling(contest(parts, higher, finding(parts, higher), finding(parts))) == ("inconclusive", 7)


def test_a_class_threshold_above_the_scores_shows_as_misses_and_escapes():
    parts = welds()
    rules = Rules(thresholds={"pore": 0.95})
    assert {"escape_rate", "miss_rate pore"} <= set(failed(contest(parts, rules, finding(parts, rules))))


def test_boxes_that_are_drawn_too_small_fail_the_gate_until_validation_makes_up_for_them():
    parts = welds(0, 20, 20, pore=(60, 60, 71, 71)) + [part([("pore", *SMALL)], f"s{n}") for n in range(20)]
    rows = [[("pore", 61, 61, 70, 70, 0.9)]] * 20 + [[]] * 20 + [[("pore", *SMALL, 0.9)]] * 20
    predictions = trial(replace(CARD, rules=NO_SMALL_PORES), rows)
    assert "escape_rate" in failed(contest(parts, NO_SMALL_PORES, predictions))
    fitted = fit_threshold(predictions, parts, GATE)
    assert fitted.card.box_allowance == 0.25 and fitted.evidence.right.all()
    assert fit_threshold(finding(parts, NO_SMALL_PORES), parts, GATE).card.box_allowance == 0


def test_excusing_a_defect_does_not_lower_the_threshold_for_nothing():
    parts = welds()
    rows = [[("crack", *BOX, 0.9)]] * 20 + [[("pore", *SMALL, 0.9)]] * 20 + [[("pore", *SMALL, 0.5)]] * 20
    cards = [fit_threshold(trial(replace(CARD, rules=r), rows), parts, GATE).card for r in (Rules(), NO_SMALL_PORES)]
    assert cards[0].threshold == cards[1].threshold == pytest.approx(0.7)


def test_a_part_without_a_required_class_is_defective_and_the_score_for_seeing_it_is_fitted():
    card = Card(("crack", "seam"), 100, ("seam",), rules=Rules(required=("seam",)))
    labels = [[("seam", *BOX)], [], [("seam", *BOX), ("crack", *SMALL)]] * 10
    rows = [[("seam", *BOX, 0.9)], [("seam", *BOX, 0.6)], [("seam", *BOX, 0.9), ("crack", *SMALL, 0.8)]] * 10
    fitted = fit_threshold(trial(card, rows), [part(each, f"g{n}") for n, each in enumerate(labels)], GATE)
    assert fitted.card.required_score == pytest.approx(0.75) and fitted.evidence.right.all()
    assert fitted.evidence.defects[:3].tolist() == [set(), {"no seam"}, {"crack"}]


def overlapping(random, share, count=150):
    scores = 1 / (1 + np.exp(-random.normal(np.repeat([1.5, -1.5], count), 1)))
    return trial(Card(("a",), 100, rules=Rules(review_share=share)), [[("a", *BOX, score)] for score in scores])


def test_review_appears_only_if_asked_for_and_buys_fewer_mistakes_within_its_share():
    random = np.random.default_rng(0)
    parts = line(150, 150, "a")
    unasked = fit_threshold(overlapping(random, 0), parts, GATE)
    assert unasked.card.review_from is None and Metrics(unasked.evidence).figures().review_rate is None
    shares = []
    savings = []
    for _ in range(10):
        card = fit_threshold(overlapping(random, 0.1), parts, GATE).card
        test = overlapping(random, 0)
        asking, alone = (Metrics(test.with_card(each).evidence(parts, ())).figures() for each in (card, unasked.card))
        shares.append(asking.review_rate)
        savings.append(alone.escape_rate + alone.overkill_rate - asking.escape_rate - asking.overkill_rate)
    assert np.sort(shares)[-2] <= 0.1 and min(shares) > 0.02 and np.mean(savings) > 0.03


def test_a_model_cannot_pass_by_asking_a_person_about_everything():
    parts = line(50, 50, "a")
    rules = Rules(review_share=0.1)
    asking = trial(Card(("a",), 100, threshold=0.99, review_from=0.1, rules=rules), [[("a", *BOX, 0.5)]] * 100)
    decision = contest(parts, rules, asking)
    assert failed(decision) == ["review_rate"] and "rules.review_share" in check(decision, "review_rate").message
    assert asking.evidence(parts, (), rules=Rules()).overkilled.sum() == 50


def test_the_review_curve_starts_at_the_models_own_rates_and_only_falls():
    evidence = overlapping(np.random.default_rng(0), 0).evidence(line(150, 150, "a"), ())
    figures = Metrics(evidence).figures()
    curve = np.array(review_curve(evidence))
    assert curve[0].tolist() == [0, figures.escape_rate, figures.overkill_rate] and curve[-1, 0] == 0.1
    assert (np.diff(curve[:, 1:], axis=0) <= 0).all() and curve[-1, 1:].sum() < curve[0, 1:].sum()


def test_stored_predictions_keep_their_rules(tmp_path):
    parts = welds(1, 1, 1)
    predictions = finding(parts, NO_SMALL_PORES)
    predictions.save(tmp_path / "own.npz")
    records = [[each.record() for each in p.inspections] for p in (predictions, Predictions.load(tmp_path / "own.npz"))]
    assert records[0] == records[1] and records[1][1]["detections"][0]["rule"] == "min_size"
