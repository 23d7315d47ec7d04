"""What a shadow test concludes from verdicts and labels."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.shadow_simulation import TERMS, Line, Mistakes, promoted_share, random_test_power, shadow_test
from defectflow.config.gate import GateParams
from defectflow.monitoring.shadow import betting
from defectflow.monitoring.shadow.decision import Look, Terms
from defectflow.monitoring.shadow.parts import Action, Label, Parts
from defectflow.monitoring.shadow.rates import LineRates
from defectflow.monitoring.shadow.reasons import decision_of
from defectflow.monitoring.shadow.rounds import draw

ACTIONS = {"p": Action.PASS, "r": Action.REVIEW, "s": Action.STOP, "n": Action.STOP}
LABELS = {"good": Label.GOOD, "bad": Label.DEFECTIVE, "awaited": Label.AWAITED}
TIE = {"ss_bad": 600, "pp_good": 600}


def parts(**counts):
    """`ps_bad=3` is three defective parts that the challenger passes and the champion stops. `n` is a new class."""
    rows = [key.split("_") for key, count in counts.items() for _ in range(count)]
    actions = np.array([[ACTIONS[letter] for letter in letters] for letters, _ in rows], np.int8)
    new_class = np.array([[letters[0] == "n"] * len(letters) for letters, _ in rows])
    label = np.array([LABELS[word] for _, word in rows], np.int8)
    return Parts(actions, new_class, np.ones(len(rows)), np.full(len(rows), Label.NOT_ASKED, np.int8), label)


def look(gate=None, review_share=0, **counts):
    return Look(parts(**counts), Terms(GateParams(**gate or {}), review_share, 0.95))


@pytest.mark.parametrize(
    ("counts", "ruling"),
    [
        (TIE, ("promoted", 6)),
        ({"ss_bad": 149, "pp_good": 600}, ("inconclusive", 7)),
        ({"ss_bad": 600, "pp_good": 149}, ("inconclusive", 7)),
        ({"sp_bad": 9, "pp_good": 600}, ("inconclusive", 7)),
        ({"sp_bad": 10, "pp_good": 600}, ("promoted", 6)),
        # A blind challenger is right on 99% of this line, and has less overkill.
        ({"ps_bad": 20, "ps_good": 60, "pp_good": 1920}, ("rejected", 1)),
        ({"ss_bad": 5, "ps_good": 60, "pp_good": 1920}, ("inconclusive", 7)),
        (TIE | {"ps_bad": 40}, ("rejected", 4)),
        (TIE | {"sp_good": 40}, ("rejected", 4)),
        (TIE | {"ps_bad": 40, "ps_good": 200}, ("inconclusive", 5)),
        (TIE | {"sp_bad": 150, "sp_good": 40}, ("promoted", 6)),
        # More overkill is no loss while it is open whether fewer escapes make up for it.
        ({"ss_bad": 20, "sp_good": 100, "pp_good": 2000}, ("inconclusive", 7)),
        (TIE | {"ss_good": 200}, ("rejected", 1)),
        (TIE | {"pp_bad": 200}, ("rejected", 1)),
        (TIE | {"rs_bad": 30, "rp_good": 30}, ("rejected", 1)),
        (TIE | {"ps_awaited": 12}, ("inconclusive", 7)),
        (TIE | {"sp_awaited": 12}, ("inconclusive", 7)),
        (TIE | {"ps_awaited": 1, "sp_awaited": 1}, ("promoted", 6)),
        (TIE | {"ps_awaited": 100}, ("inconclusive", 7)),
        (TIE | {"ps_bad": 14, "sp_bad": 100}, ("promoted", 6)),
        (TIE | {"ps_bad": 14, "np_bad": 100}, ("inconclusive", 7)),
        ({"sss_bad": 600, "ppp_good": 600, "pps_bad": 14}, ("inconclusive", 7)),
        ({"sss_bad": 600, "ppp_good": 600, "pps_bad": 40}, ("inconclusive", 5)),
    ],
)
def test_the_rules(counts, ruling):
    seen = look(**counts)
    decision = decision_of(seen, [2, 1][: len(seen.standings)], [])
    assert (decision.outcome, decision.rule) == ruling and decision.reasons
    assert all(check.bound <= check.limit for check in decision.checks if check.passed)


def test_an_obstacle_leaves_a_proven_challenger_to_a_person():
    decision = decision_of(look(**TIE), [1], ["It failed a floor."])
    assert (decision.outcome, decision.rule, decision.reasons[0]) == ("inconclusive", 5, "It failed a floor.")


def test_overkill_is_waived_only_without_a_cap_and_without_any_good_part():
    waived = {"max_overkill_rate": 1}
    assert look(waived, ss_bad=600).ruling[0] == "promoted"
    others = look(ss_bad=600), look(waived, ss_bad=600, sp_good=1), look(waived, ss_bad=600, sp_awaited=1)
    assert [each.ruling[0] for each in others] == ["inconclusive"] * 3


def test_a_champion_with_fewer_escapes_is_remembered_unless_it_stops_too_many_good_parts():
    assert look(**TIE, ps_bad=1).fewest_escapes == 0
    assert look(**TIE, sp_bad=1).fewest_escapes is look(**TIE, ps_bad=1, ps_good=200).fewest_escapes is None


@pytest.mark.parametrize("presumed", [Label.GOOD, Label.DEFECTIVE, Label.NOT_ASKED])
@pytest.mark.parametrize("limit", [-0.1, 0.02, 0.3])
def test_over_all_draws_a_sample_gains_no_more_than_all_labels_would(presumed, limit):
    whole = parts(ss_bad=4, ss_good=2)
    gains = []
    for drawn in itertools.combinations(range(6), 2):
        label = np.where(np.isin(range(6), drawn), whole.label, Label.NOT_ASKED).astype(np.int8)
        sample = replace(whole, weight=np.full(6, 3.0), presumed=np.full(6, presumed, np.int8), label=label)
        gains.append(np.exp(LineRates(sample).escape_change(1)._log_gains(limit)))
    assert (np.mean(gains, 0) <= (1 + betting._STAKES * limit) ** 4 + 1e-12).all()
    assert betting._CAPITAL.sum() == pytest.approx(1)


def test_a_label_that_is_awaited_never_helps():
    random = np.random.default_rng(0)
    line = Line(Mistakes(0.03, 0.03, 0.02), Mistakes(0.03, 0.03, 0.02))
    for _ in range(10):
        actions, defective = line.parts(1500, random)
        drawn = draw(look(**TIE), actions, np.zeros(actions.shape, bool), random)
        bounds = []
        for is_in in (drawn.asked, drawn.asked & (random.random(1500) < 0.8)):
            rates = LineRates(replace(drawn, label=np.where(is_in, defective, drawn.label).astype(np.int8)))
            bounds.append([rates.escape_change(1).upper(0.95), rates.overkill_change(1).upper(0.95)])
        assert (np.diff(bounds, axis=0) >= 0).all()


def test_a_round_asks_for_every_disputed_part_and_its_weights_stand_for_the_rest():
    whole = parts(ps_bad=7, sp_good=8, rs_bad=2, ss_bad=100, pp_good=900)
    drawn = draw(Look(Parts.none(2), TERMS), whole.actions, whole.new_class, np.random.default_rng(0))
    assert drawn.asked[:17].all() and drawn.asked[17:117].sum() == 12 and drawn.asked[117:].sum() == 6
    assert drawn.weight[drawn.asked].sum() == pytest.approx(len(whole))


def test_it_needs_a_fifth_of_the_labels_of_a_random_test():
    random = np.random.default_rng(0)
    line = Line(Mistakes.made_up(0.02, 0.02), Mistakes.made_up(0.02, 0.02))
    trials = [shadow_test(line, random) for _ in range(30)]
    assert all(each.outcome == "promoted" for each in trials)
    labels = np.quantile([each.labels for each in trials], 0.8)
    assert random_test_power(line, int(5 * labels), 100, random) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("defect_share", "withheld"), [(0.4, 0), (0.4, 0.5), (0.01, 0)])
def test_a_challenger_with_more_escapes_by_the_margin_is_seldom_promoted_at_any_look(defect_share, withheld):
    line = Line(Mistakes(0.025, 0.005, 0), Mistakes(0.005, 0.03, 0.01), defect_share)
    assert promoted_share(line, 200, np.random.default_rng(0), withheld) <= 0.05
