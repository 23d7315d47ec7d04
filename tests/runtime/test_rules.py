from dataclasses import replace

import cv2
import numpy as np
import pytest

from defectflow.runtime import Card, ModelError
from defectflow.runtime.detections import Candidates, suppress
from defectflow.runtime.heat import anomalies
from defectflow.runtime.rules import Rules
from defectflow.runtime.verdict import judge
from tests.making import detections

FRAME = (100, 100)
CARD = Card(("crack", "pore", "seam"), 100, ("seam",))
LEFT = ((0, 0), (50, 0), (50, 100), (0, 100))
STOPPING = {"OK": 0, "REVIEW": 1, "NG": 2}


def ruled(card=CARD, **rules):
    return replace(card, rules=Rules(**rules, frame_sizes=(FRAME, FRAME)))


def outcome(card, *rows, frame=FRAME, fault=None):
    record = judge(detections(rows), card, frame, fault).record()
    return record["verdict"], [each.get("rule") for each in record["detections"]]


def test_a_defect_under_its_size_is_listed_in_mm_and_leaves_the_part_ok():
    card = ruled(mm_per_pixel=0.7, min_size={"pore": 2.1})
    assert judge(detections([("pore", 10, 10, 12, 11, 0.75)]), card, FRAME).record() == {
        "verdict": "OK",
        "detections": [
            {
                "class": "pore",
                "score": 0.75,
                "box": [10, 10, 12, 11],
                "counted": False,
                "rule": "min_size",
                "size_mm": 1.4,
            }
        ],
    }
    assert outcome(card, ("pore", 10, 10, 11, 13, 0.9)) == ("NG", [None])
    assert outcome(card, ("pore", 10, 10, 12, 12, 0.9), ("crack", 40, 40, 41, 41, 0.6)) == ("NG", ["min_size", None])


def test_a_long_defect_in_pieces_is_measured_whole_but_a_faint_box_enlarges_nothing():
    card = ruled(min_size={"crack": 30})
    pieces = [("crack", 0, 0, 12, 4, 0.9), ("crack", 22, 0, 34, 4, 0.8)]
    assert outcome(card, *pieces, ("crack", 11, 0, 23, 4, 0.7))[0] == "NG"
    assert outcome(card, *pieces, ("crack", 11, 0, 23, 4, 0.1))[0] == outcome(card, *pieces)[0] == "OK"


def test_any_part_of_a_box_in_the_region_counts():
    card = ruled(region=LEFT)
    assert outcome(card, ("crack", 49, 10, 99, 20, 0.9)) == ("NG", [None])
    assert outcome(card, ("crack", 51, 10, 99, 20, 0.9)) == ("OK", ["region"])
    assert outcome(replace(card, box_allowance=0.1), ("crack", 51, 10, 99, 20, 0.9)) == ("NG", [None])


def test_the_slope_of_an_anomaly_outside_the_region_counts_where_it_is_inside():
    card = ruled(Card(("anomaly",), 100, kind="good-parts"), region=((0, 0), (45, 0), (45, 100), (0, 100)))
    verdicts = []
    for slope in ([0.6, 0.7], [0.3, 0.4]):
        heat = np.full((10, 10), 0.2, np.float32)
        heat[5, 3:9] = [*slope, 0.8, 0.9, 0.99, 0.9999]
        verdicts.append(judge(anomalies(heat, *FRAME, 0.5, 100, card.rules), card, FRAME).verdict)
    assert verdicts == ["NG", "OK"]


def test_the_region_agrees_with_painting_it():
    random = np.random.default_rng(0)
    for _ in range(40):
        angles = np.sort(random.uniform(0, 2 * np.pi, 7))
        corners = (50 + random.uniform(3, 45, (7, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)).round()
        painted = cv2.fillPoly(np.zeros(FRAME, np.uint8), [corners.astype(np.int32)], 1)
        boxes = np.sort(random.integers(2, 98, (30, 2, 2)), 1).reshape(-1, 4)
        rules = Rules(region=tuple(map(tuple, corners.tolist())))
        excuses = rules.measure(boxes.astype(np.float32), np.full(30, "crack"), FRAME, ranked=False).excuses
        for (x0, y0, x1, y1), excuse in zip(boxes, excuses, strict=True):
            if excuse:
                assert not painted[y0 + 1 : y1, x0 + 1 : x1].any()
            else:
                assert painted[y0 - 1 : y1 + 2, x0 - 1 : x1 + 2].any()


@pytest.mark.parametrize("rules", [{"region": LEFT}, {"min_size": {"pore": 20}}])
def test_nothing_is_excused_and_nothing_is_ok_in_a_frame_of_another_size(rules):
    pore = ("pore", 60, 10, 70, 20, 0.9)
    assert outcome(ruled(**rules), pore)[0] == "OK"
    assert outcome(ruled(**rules), pore, frame=(80, 80)) == ("NG", [None])
    empty = judge(detections([]), ruled(**rules), (200, 200))
    assert empty.verdict == "ERROR" and "rules were set for 100 × 100" in empty.error


def test_a_scale_alone_refuses_no_frame_and_gives_no_size_in_another():
    record = judge(detections([("seam", 0, 0, 9, 9, 0.9)]), ruled(mm_per_pixel=0.1), (80, 80)).record()
    assert record["verdict"] == "OK" and "size_mm" not in record["detections"][0]


def test_excused_defects_cannot_crowd_out_one_that_counts():
    card = replace(ruled(min_size={"pore": 20}), max_per_class=3)
    pores = [("pore", x, 0, x + 5, 5, 0.9) for x in (0, 10, 20)]
    assert (outcome(card, *pores[:2])[0], outcome(card, *pores)[0]) == ("OK", "NG")


def test_the_many_candidates_of_excused_defects_cannot_crowd_out_one_that_counts():
    card = Card(("pore",), 32, rules=Rules(min_size={"pore": 10}))
    small = np.repeat([(20 * spot, 0, 20 * spot + 5, 5) for spot in range(60)], 20, axis=0)
    boxes = np.vstack([small, (0, 50, 40, 90)]).astype(np.float32)
    scores = np.append(np.full(len(small), 0.9), 0.7).astype(np.float32)
    assert judge(suppress(Candidates(boxes, scores[:, None], 1200), card), card, None).verdict == "NG"


def test_a_class_is_held_to_its_own_threshold_above_or_below_the_fitted_one():
    card = ruled(thresholds={"pore": 0.8, "crack": 0.25})
    assert outcome(card, ("pore", 0, 0, 9, 9, 0.7)) == ("OK", ["thresholds"])
    assert outcome(card, ("pore", 0, 0, 9, 9, 0.7), ("crack", 0, 0, 9, 9, 0.25)) == ("NG", ["thresholds", None])
    assert card.lowest_score == 0.25


def test_a_required_class_must_be_seen_and_a_dark_frame_stays_an_error():
    card = ruled(required=("seam",))
    assert outcome(card, ("seam", 0, 0, 9, 9, 0.6)) == ("OK", ["good_class"])
    unseen = judge(detections([("seam", 0, 0, 9, 9, 0.4)]), card, FRAME).record()
    assert (unseen["verdict"], unseen["missing"]) == ("NG", ["seam"])
    assert outcome(card, fault="dark")[0] == "ERROR"


def test_review_lies_under_the_threshold_and_never_hides_a_bad_frame():
    card = replace(CARD, review_from=0.3)
    verdicts = [outcome(card, ("pore", 0, 0, 9, 9, score)) for score in (0.2, 0.4, 0.6)]
    assert verdicts == [("OK", []), ("REVIEW", ["review"]), ("NG", [None])]
    assert outcome(card, ("pore", 0, 0, 9, 9, 0.4), fault="dark")[0] == "ERROR"


def random_case(random):
    """Detections, a card with every rule, and that card with some of its rules loosened or removed."""
    starts = random.uniform(0, 80, (random.integers(8), 2))
    rows = [(random.choice(CARD.classes), *xy, *(xy + random.uniform(1, 25, 2)), random.random()) for xy in starts]
    corners = 50 + random.uniform(10, 50, (5, 1)) * [[np.cos(a), np.sin(a)] for a in np.arange(5) * 0.4 * np.pi]
    sizes = {name: random.uniform(0, 30) for name in ("crack", "pore") if random.random() < 0.7}
    strict = Rules(
        min_size=sizes,
        region=tuple(map(tuple, corners.tolist())) if random.random() < 0.7 else None,
        thresholds={"pore": random.uniform(0.1, 0.9)},
        required=("seam",) * (random.random() < 0.3),
    )
    loosenings = {
        "min_size": {name: sizes.get(name, 0) + random.uniform(0, 15) for name in ("crack", "pore")},
        "region": tuple(map(tuple, (50 + (corners - 50) * random.random()).tolist())),
        "thresholds": {"pore": random.uniform(strict.thresholds["pore"], 1)},
        "required": (),
    }
    loose = replace(strict, **{key: value for key, value in loosenings.items() if random.random() < 0.5})
    card = replace(
        CARD, review_from=random.choice([None, 0.3]), box_allowance=random.choice([0, 0.25]), max_per_class=4
    )
    return detections(rows), replace(card, rules=strict), replace(card, rules=loose)


def test_a_looser_rule_never_turns_ok_into_ng():
    random = np.random.default_rng(1)
    changes = set()
    for _ in range(1000):
        found, *cards = random_case(random)
        strict, loose = (judge(found, card, FRAME).verdict for card in cards)
        assert STOPPING[loose] <= STOPPING[strict]
        changes.add((strict, loose))
    assert {("NG", "OK"), ("NG", "REVIEW"), ("REVIEW", "OK"), ("OK", "OK"), ("NG", "NG")} <= changes


def test_the_list_explains_the_verdict_and_fainter_detections_change_nothing():
    random = np.random.default_rng(2)
    for _ in range(400):
        found, card, _ = random_case(random)
        record = judge(found, card, FRAME).record()
        assert record == judge(found.above(card.lowest_score), card, FRAME).record()
        assert (record["verdict"] == "NG") == ("missing" in record or any(d["counted"] for d in record["detections"]))


def test_rules_are_stored_under_the_checksum_and_a_card_without_them_is_as_before(tmp_path):
    card = replace(ruled(min_size={"pore": 0.5}, mm_per_pixel=0.1, region=LEFT, required=("seam",)), review_from=0.3)
    card.save(tmp_path)
    assert Card.load(tmp_path) == card and card.fingerprint != CARD.fingerprint
    (tmp_path / "card.json").write_text(card.to_json().replace('"pore": 0.5', '"pore": 5'))
    with pytest.raises(ModelError, match="checksum"):
        Card.load(tmp_path)
    assert '"rules"' not in CARD.to_json()
    with pytest.raises(ValueError, match="format 1 cannot hold rules"):
        replace(card, format=1).to_json()
