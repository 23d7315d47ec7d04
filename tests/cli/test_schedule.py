from datetime import UTC, datetime

import pytest

from defectflow.config.timetable import Timetable
from defectflow.errors import InputError
from defectflow_flows.support.ticks import next_tick


@pytest.mark.parametrize(
    ("cron", "timezone", "tick"),
    [
        ("0 2 */2 * 1", "UTC", "2027-01-07 02:00+00:00"),  # an odd day, though no Monday
        (" 0  2 * * MON ", "Europe/Berlin", "2027-01-11 02:00+01:00"),
        ("0 0 29 2 *", "UTC", "2028-02-29 00:00+00:00"),
    ],
)
def test_the_next_tick_is_the_one_that_prefect_schedules(cron, timezone, tick):
    assert next_tick(Timetable.of(cron, timezone), datetime(2027, 1, 6, tzinfo=UTC)) == datetime.fromisoformat(tick)


@pytest.mark.parametrize(
    ("cron", "timezone", "cause"),
    [
        ("0 2 * *", "UTC", "five fields"),
        ("0 25 * * *", "UTC", "out of range"),
        ("0 2 LW * *", "UTC", "mistyped"),
        ("R 2 * * *", "UTC", "mistyped"),
        ("0 2 31 2 *", "UTC", "never comes"),
        ("0 2 * * *", "Berlin", "--timezone Berlin is unknown"),
    ],
)
def test_a_bad_timetable_names_its_cause(cron, timezone, cause):
    with pytest.raises(InputError, match=cause):
        next_tick(Timetable.of(cron, timezone))
