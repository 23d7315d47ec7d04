"""When scheduled runs happen. Prefect, which starts them, is the only one to parse the cron expression."""

from typing import NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tzlocal import get_localzone_name

from defectflow.errors import InputError


class Timetable(NamedTuple):
    cron: str
    timezone: str

    @classmethod
    def of(cls, cron: str, timezone: str | None) -> Self:
        timetable = cls(" ".join(cron.split()), timezone or get_localzone_name() or "UTC")
        if len(cron.split()) != 5:
            raise timetable.refusal("it needs five fields: minute, hour, day, month and weekday")
        try:
            ZoneInfo(timetable.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(f"--timezone {timetable.timezone:.100} is unknown. Try Europe/Berlin.") from error
        return timetable

    def refusal(self, cause: str) -> InputError:
        return InputError(f'--cron {self.cron!r:.100} is no schedule: {cause}. Try "0 2 * * *".')
