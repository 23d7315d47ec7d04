import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectflow.errors import InputError
from defectflow.serving.shifts import ShiftCounter, Shifts

THREE = Shifts.parse("06:00,14:00,22:00")


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture(scope="module", autouse=True)
def _in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("text", ["6,14,22", "22:00, 6:00, 14:00,", "06.00; 14.00; 22.00", " 6 14 22 6 "])
def test_shifts_as_people_type_them(text):
    assert Shifts.parse(text) == THREE


@pytest.mark.parametrize("text", ["", "25", "6:60", "6-14", "2pm", "6.5"])
def test_what_is_no_time_of_day_is_refused(text):
    with pytest.raises(InputError, match="--shifts takes times of day"):
        Shifts.parse(text)


@pytest.mark.parametrize(("night", "hours"), [("2027-01-05", 8), ("2027-03-28", 7), ("2027-10-31", 9)])
def test_the_night_shift_spans_midnight_and_ends_by_the_wall_clock(night, hours):
    start, end = THREE.around(at(f"{night} 01:00"))
    assert (end, end - start) == (at(f"{night} 06:00"), hours * 3600)


@given(st.sets(st.times(), min_size=1, max_size=4), st.floats(1.79e9, 1.83e9))
def test_each_moment_is_in_one_shift(starts, moment):
    shifts = Shifts(tuple(start.replace(microsecond=0, fold=0) for start in starts))
    start, end = shifts.around(moment)
    assert start <= moment < end <= start + 25 * 3600 and shifts.around(end)[0] == end


@pytest.mark.parametrize("wrong", ["2027-01-04 13:59:58", "2031-05-05 10:00"])
def test_a_clock_that_jumps_to_another_shift_and_back_loses_no_count(wrong):
    counter = ShiftCounter(THREE, at("2027-01-04 13:00"))
    for moment in ("2027-01-04 13:30", "2027-01-04 14:00:01", wrong, "2027-01-04 14:00:05"):
        counter.at(at(moment)).counts["OK"] += 1
    assert counter.at(at("2027-01-04 14:01")).total == {"OK": 2}
    assert counter.earlier.since == at("2027-01-04 13:00")


def test_counts_start_again_with_each_shift_and_the_last_busy_one_is_kept():
    counter = ShiftCounter(THREE, at("2027-01-04 13:00"))
    for moment in ("13:30", "12:59", "13:59:59"):  # the clock is set back once
        counter.at(at(f"2027-01-04 {moment}")).counts["OK"] += 1
    for later in ("2027-01-04 14:00", "2027-01-06 06:00"):
        tally = counter.at(at(later))
        assert (tally.since, tally.total) == (at(later), {})
        assert (counter.earlier.since, counter.earlier.total) == (at("2027-01-04 13:00"), {"OK": 3})
