"""Summing up a line's parts in blocks, so that a long record needs little memory and any window is quick to judge."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.drift.indicators import NAMES, columns
from defectflow.runtime.measures import Floats

BLOCK = 40
"""Parts in a block."""
_ALWAYS_VARYING = columns("outer", "inner", "contrast", "fineness", "direction")
_QUIET = len(_ALWAYS_VARYING) // 4
_SCORE = NAMES.index("score")
_STILL = 0.01  # the step from frame to frame that a sensor's noise gives
TINY = 1e-9
Table = NDArray[np.float64]


class Rows(NamedTuple):
    """Consecutive parts of one stream."""

    numbers: NDArray[np.int64]
    """In the record."""
    times: Table
    models: NDArray[np.int64]
    """The same number for parts that the same model judged."""
    values: Floats
    """[parts, indicators]. NaN where a part has no such value."""

    def at(self, places: slice | NDArray[np.bool_]) -> "Rows":
        return Rows(self.numbers[places], self.times[places], self.models[places], self.values[places])

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


class Windows(NamedTuple):
    """What is known of each indicator in some stretches of parts, as [stretches, indicators]."""

    frames: Table
    mean: Table
    variance: Table
    local_variance: Table
    """Half the mean square of the steps between neighbours. It is the variance if parts are independent, else less."""

    def variety(self, variance: Table) -> Table:
        """Return, as [stretches, 1], about the share of the frames that show something new, on this scale.

        Noise and jitter make a repeated frame look new, so the indicators that they move least are asked.
        """
        shares = self.local_variance[:, _ALWAYS_VARYING] / (variance[..., _ALWAYS_VARYING] + TINY)
        return np.asarray(np.nan_to_num(np.sort(shares)[:, [_QUIET]], nan=1.0).clip(max=1))

    def worth(self, variety: Table) -> Table:
        """Return how many independent parts the frames are worth, if only that share of them is new."""
        return np.maximum(self.frames * variety / (2 - variety), 1)

    def own_worth(self) -> Table:
        """Return the same for each indicator by itself, since light may wander while the parts keep changing."""
        own = (self.local_variance + TINY) / (self.variance + TINY)
        return self.worth(np.minimum(own, self.variety(self.variance)))


@dataclass(frozen=True)
class Blocks:
    """Whole blocks of parts. Each table of values is [blocks, indicators]."""

    numbers: NDArray[np.int64]
    times: Table
    """These two are [blocks, 2]: of the first part and of the last."""
    models: NDArray[np.int64]
    """-1 where several models judged a block's parts."""
    counts: Table
    sums: Table
    squares: Table
    steps: Table
    """The sums of the squared steps from each part to the next."""
    lows: Floats
    highs: Floats

    def __len__(self) -> int:
        return len(self.models)

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Sum up rows whose number is a multiple of `BLOCK`.

        A block in which the line stands still counts as one part. A dead camera's frames have no score, and all count.
        """
        values = rows.values.reshape(-1, BLOCK, rows.values.shape[1])
        is_known = np.isfinite(values)
        known = np.where(is_known, values, 0).astype(np.float64)
        steps = np.diff(known, axis=1) * (is_known[:, 1:] & is_known[:, :-1])
        step_squares = np.einsum("bpi,bpi->bi", steps, steps)
        is_still = (step_squares[:, _ALWAYS_VARYING].max(1) < BLOCK * _STILL**2) & is_known[..., _SCORE].all(1)
        weights = np.where(is_still, 1 / BLOCK, 1)[:, None]
        models = rows.models.reshape(-1, BLOCK)
        return cls(
            numbers=rows.numbers.reshape(-1, BLOCK)[:, [0, -1]],
            times=rows.times.reshape(-1, BLOCK)[:, [0, -1]],
            models=np.where((models == models[:, :1]).all(1), models[:, 0], -1),
            counts=weights * is_known.sum(1),
            sums=weights * known.sum(1),
            squares=weights * np.einsum("bpi,bpi->bi", known, known),
            steps=weights * step_squares,
            lows=np.fmin.reduce(values, axis=1),
            highs=np.fmax.reduce(values, axis=1),
        )

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(cls)))

    def without(self, unknown: NDArray[np.bool_]) -> Self:
        """Return the blocks without the values that `unknown` [blocks, indicators] marks."""
        totals = (np.where(unknown, 0, table) for table in self._totals)
        extremes = (np.where(unknown, np.nan, table) for table in (self.lows, self.highs))
        return type(self)(self.numbers, self.times, self.models, *totals, *extremes)

    @cached_property
    def means(self) -> Table:
        return self.sums / np.where(self.counts > 0, self.counts, np.nan)

    def stretch(self, own: range) -> Windows:
        """Describe these blocks together."""
        totals = (table[own.start : own.stop].sum(0, keepdims=True) for table in (self.counts > 0, *self._totals))
        return _described(len(own), *totals)

    def windows(self, length: int) -> Windows:
        """Describe, for each block, the `length` blocks that end with it. Those with too few values are NaN."""

        def running(table: NDArray[np.bool_] | Table) -> Table:
            totals = table.cumsum(0, np.float64)
            totals[length:] -= totals[:-length].copy()
            totals[: length - 1] = np.nan
            return totals

        return _described(length, running(self.counts > 0), *map(running, self._totals))

    @property
    def _totals(self) -> tuple[Table, ...]:
        return self.counts, self.sums, self.squares, self.steps


def _described(length: int, known: Table, counts: Table, sums: Table, squares: Table, steps: Table) -> Windows:
    count = np.where(known > length / 2, counts, np.nan)
    mean = sums / count
    variance = (squares / count - mean**2).clip(min=0)
    return Windows(count, mean, variance, steps.clip(min=0) / count * BLOCK / (BLOCK - 1) / 2)
