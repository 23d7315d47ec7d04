"""One thing that the gate has checked, and how it came out."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Check:
    name: str
    title: str
    passed: bool | None
    """None if the test cannot measure it."""
    message: str
    value: float | None = None
    limit: float | None = None
    bound: float | None = None
    """One-sided, on the unfavourable side."""
    groups_short: tuple[int, int] | None = None
    """If the test is too small to measure it: how many groups are behind it, and how many it needs."""

    def record(self) -> dict[str, Any]:
        """Return the JSON form."""
        return {key: value for key, value in asdict(self).items() if key != "groups_short"}


def percent(confidence: float) -> str:
    """Write a confidence without rounding it up to 100%."""
    digits = next(digits for digits in range(12) if round(100 * (1 - confidence), digits) >= 1.5 * 10**-digits)
    return f"{confidence:.{digits}%}"
