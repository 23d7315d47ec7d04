"""When scheduled runs happen."""

from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone_name

from defectflow.errors import InputError


class Timetable(NamedTuple):
    cron: str
    timezone: str

    @classmethod
    def of(cls, cron: str, timezone: str | None) -> Self:
        timetable = cls(" ".join(cron.split()), timezone or get_localzone_name() or "UTC")
        try:
            if len(cron.split()) != 5:
                raise CronSimError("it needs five fields: minute, hour, day, month and weekday")
            timetable.next_time()
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f'--cron {cron!r:.100} is no schedule: {error or "it never comes"}. Try "0 2 * * *".'
            ) from error
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(f"--timezone {timetable.timezone:.100} is unknown. Try Europe/Berlin.") from error
        return timetable

    def next_time(self) -> datetime:
        return next(CronSim(self.cron, datetime.now(ZoneInfo(self.timezone))))
