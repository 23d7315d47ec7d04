"""What `monitor` makes of a line's record."""

import itertools
import re
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectflow.data.dataset import Dataset
from defectflow.errors import InputError
from defectflow.export.reference import with_reference
from defectflow.monitoring.drift.analysis import analyse
from defectflow.monitoring.drift.blocks import BLOCK, Blocks, Rows
from defectflow.monitoring.drift.findings import drift_result
from defectflow.monitoring.drift.indicators import NAMES, OF_PICTURE, columns
from defectflow.monitoring.drift.spells import find_spells
from defectflow.monitoring.drift.streams import Stream, read_streams
from defectflow.recording.reader import Record
from defectflow.runtime import Card
from defectflow.runtime.reference import Reference
from defectflow.steps.monitor import monitor
from tests.monitoring.drifting_line import START, STEP, Line, card, look
from tests.plates import SIDE, plates


@pytest.fixture
def line(tmp_path):
    return Line(tmp_path / "record")


def findings(line, since=None):
    """Return the result without writing a page."""
    with Record(line.folder) as record:
        return drift_result(record, [analyse(record, stream) for stream in read_streams(record, since)])


def drifted(line, since=None):
    """Return the time since which each signal has drifted."""
    result = findings(line, since)
    found = {each.name: datetime.fromisoformat(each.since).timestamp() for each in result.signals if each.drifted}
    assert result.drift == bool(found) and result.enough_parts
    return found


def about(time):
    return pytest.approx(time, abs=3 * STEP, rel=0)


def episodes(line):
    (station,) = findings(line).stations
    return [(each.signals, each.until is None) for each in station.episodes]


@pytest.mark.parametrize(
    ("change", "signals"),
    [
        ("dim", ["light"]),
        ("blurred", ["focus"]),
        ("dim and blurred", ["light", "focus"]),
        ("shifted", ["framing"]),
        ("shifted into the dark", ["framing"]),
        ("brushed", ["product"]),
    ],
)
def test_a_change_is_named_alone_within_500_parts_and_dated(line, change, signals):
    line.run(333)
    since = line.run(500, change)
    assert drifted(line) == dict.fromkeys(signals, about(since))
    assert episodes(line) == [(signals, True)]


@pytest.mark.parametrize("run", [5, 50])
def test_few_defects_and_runs_of_one_part_are_no_drift(line, run):
    line.run(3000, run=run)
    assert drifted(line) == {} and episodes(line) == []


def test_nor_are_a_small_change_a_short_one_or_a_standstill_on_a_reject(line):
    line.run(400)
    line.run(100, "black")
    line.run(400, "a little dim")
    line.write(line.entries(1, ng=1) * 700)
    assert drifted(line) == {} and episodes(line) == []


def test_a_line_that_differs_from_its_first_part_and_is_then_mended(line):
    line.run(400, "dim", ng=0.9)
    assert drifted(line) == {"light": START}
    assert re.search(
        r"first part on record. The frames are (29|30)% darker than in training", monitor(line.folder).summary
    )
    line.run(700)
    assert drifted(line) == {} and episodes(line) == [(["light"], False)]


def test_a_new_fault_on_a_line_that_has_always_differed_is_a_new_episode(line):
    line.run(700, "dim")
    since = line.run(400, "dimmer")
    assert drifted(line) == {"light": about(since)} and episodes(line) == [(["light"], True)] * 2


def test_a_model_without_a_reference_is_held_to_the_lines_first_parts(line):
    old = card(knows_training=False)
    line.run(500, "dim", model=old)
    result = monitor(line.folder)
    assert not (result.drift or result.enough_parts) and "does not know its training pictures" in result.summary
    line.run(100, "dim", model=old)
    assert drifted(line) == {}
    since = line.run(400, "dimmer", model=old)
    line.run(100, "dimmer", model=card(2, knows_training=False))  # it learned nothing new, so that is no excuse
    assert drifted(line) == {"light": about(since)}
    line.run(400, "dimmer", model=old)
    assert drifted(line, since=since) == {}


def test_too_few_parts_are_said_to_be(line):
    line.run(0)
    assert monitor(line.folder).summary.startswith("Too few parts")
    for parts in (1, 278):
        line.run(parts, "dim")
        result = monitor(line.folder)
        assert not (result.drift or result.enough_parts) and result.summary.startswith("Too few parts")
    line.run(1, "dim")
    assert drifted(line) == {"light": START}


def test_a_new_version_with_other_scores_and_rejects_is_no_drift(line):
    line.run(610)
    line.run(700, model=card(2, threshold=0.3), ng=0.4, score=0.2)
    assert drifted(line) == {} and episodes(line) == []


def test_drift_outlasts_a_new_version_until_one_has_learned_it(line):
    line.run(300)
    since = line.run(400, "dim", errors=0.4)
    line.run(400, "dim", errors=0.4, model=card(2))
    assert drifted(line)["light"] == about(since)
    assert episodes(line) == [(["light", "error_share"], True)]
    line.run(50, "dim", model=card(3, learned="dim"))
    assert drifted(line) == {}


@pytest.mark.parametrize("change", ["dim", "brushed"])
def test_a_line_and_its_model_that_change_together_have_not_drifted(line, change):
    line.run(610)
    for look_now, version in ((change, 2), ("steady", 1)):
        for parts in (50, 150, 200):
            line.run(parts, look_now, model=card(version, learned=look_now))
            assert drifted(line) == {} and episodes(line) == []


def test_drift_goes_on_under_a_version_whose_new_data_do_not_show_it(line):
    line.run(300)
    since = line.run(400, "dim")
    line.run(50, "dim", model=card(2, learned="a little dim"))
    assert drifted(line) == {"light": about(since)}


@pytest.mark.parametrize(
    ("before", "after", "signal", "words"),
    [
        ({"ng": 0.02}, {"ng": 0.18}, "ng_share", "The share of NG rose from"),
        ({"ng": 0.2}, {"ng": 0}, "ng_share", "to 0.0%"),
        ({}, {"score": 0.35}, "scores", "top scores rose"),
        ({}, {"errors": 0.25}, "error_share", "The commonest cause: the <b>file</b> is empty."),
        ({}, {"errors": 1}, "error_share", "to 100.0%"),
    ],
)
def test_scores_and_shares_drift_while_the_pictures_do_not(line, before, after, signal, words):
    line.run(400, **before)
    line.run(500, **after)
    assert {signal} <= drifted(line).keys() <= {signal, "scores"}
    assert words in monitor(line.folder).summary


def test_a_dead_camera_is_dark_and_no_new_product(line):
    line.run(300)
    line.run(400, "black")
    assert drifted(line).keys() == {"light", "error_share"}


def test_stations_are_judged_apart_and_one_that_is_out_of_use_is_left_out(line):
    line.run(300, "dim", station="retired")
    line.time += 8 * 24 * 3600
    left = line.entries(700, station="Left")
    right = line.entries(300, "brushed", station="right", model=card(learned="brushed", name="strips"))
    right += line.entries(400, station="RIGHT", model=card(learned="brushed", name="strips"))
    line.write(list(itertools.chain.from_iterable(zip(left, right, strict=True))))
    result = monitor(line.folder)
    assert [(each.model, each.parts, each.drift) for each in result.stations] == [
        ("plates", 700, False),
        ("strips", 700, True),
    ]
    assert drifted(line).keys() == {"product"} and "strips: The line has drifted" in result.summary


def test_a_station_that_has_changed_over_to_another_model_is_judged_by_that(line):
    line.run(300, "brushed")
    line.run(350, "brushed", model=card(learned="brushed", name="strips"))
    assert drifted(line) == {}


@pytest.mark.parametrize("fall", [np.linspace(0, 0.4, 20_000), np.repeat([0, 0.2], [2000, 18_000])])
def test_a_lamp_that_fades_or_stays_near_the_limit_is_one_episode(fall):
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(0, 0.2, (len(fall) // 5, len(NAMES))), 5, axis=0).astype(np.float32)
    values[:, ~OF_PICTURE] = 0
    values[:, columns("brightness", "highlights")] -= fall[:, None]
    numbers = np.arange(len(fall))
    history = find_spells(Blocks.of(Rows(numbers, numbers * 1.0, numbers * 0, values)), None)
    assert list(history.lasting()) == ["light"] and len(history.episodes()) == 1


def test_a_damaged_reference_is_named(line):
    line.run(1, model=replace(card(), reference={"good": "AAAA", "defective": "", "groups": 1, "pictures": []}))
    with pytest.raises(InputError, match="reference is damaged"):
        monitor(line.folder)


def test_the_reference_holds_no_test_image_and_changes_no_fingerprint(tmp_path):
    examples = plates(tmp_path, range(3), split="train") + plates(tmp_path, [3], "spot", "val")
    plain = Card(("spot",), SIDE)
    made = with_reference(plain, Dataset(examples + plates(tmp_path, [4], split="test"), (), []))
    made.save(tmp_path)
    reference = Reference.from_json(Card.load(tmp_path).reference)
    assert len(reference.good) == 3 * len(look(0)) and all(look(seed) in reference.good for seed in range(3))
    assert (reference.defective, reference.groups, made.fingerprint) == (
        look(3, "steady", "spot"),
        4,
        plain.fingerprint,
    )


@given(st.lists(st.integers(1, 3 * BLOCK), min_size=1, max_size=6))
def test_blocks_do_not_depend_on_how_the_record_is_paged(pages):
    numbers = np.arange(sum(pages))
    values = np.random.default_rng(0).random((len(numbers), len(NAMES)), np.float32)
    values[values < 0.1] = np.nan
    rows = Rows(numbers, numbers * 1.0, numbers * 0, values)
    stream = Stream("", {0: type("Model", (), {"fingerprint": ""})})
    for start, end in itertools.pairwise([0, *itertools.accumulate(pages)]):
        stream.add(rows.at(slice(start, end)))
    whole = len(numbers) // BLOCK * BLOCK
    np.testing.assert_array_equal(stream.blocks().steps, Blocks.of(rows.at(slice(whole))).steps)
    np.testing.assert_allclose(
        stream.blocks().means, np.nanmean(values[:whole].reshape(-1, BLOCK, len(NAMES)), 1), 1e-5
    )
    assert stream.last_number == numbers[-1]
