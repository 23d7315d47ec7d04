"""A gain that a paper claims, and what an ablation says of it."""

from dataclasses import dataclass
from typing import Literal

from defectflow.results.research import FigureDifference

Finding = Literal["appeared", "did not appear", "could not be told"]


@dataclass(frozen=True)
class Claim:
    """That one entry of a table has a higher figure than an earlier one."""

    entry: str
    over: str
    size: float | None = None
    """As a share, so a point is 0.01. None if the paper gives no number."""
    figure: str = "map50"

    def finding(self, gain: FigureDifference) -> Finding:
        """Tell whether the interval shows a gain, rules out one of the claimed size, or does neither."""
        if gain.low > 0:
            return "appeared"
        return "did not appear" if gain.high < (self.size or 0) else "could not be told"
