"""Finding the stretches of a line's history in which a signal had drifted, and gathering them into episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.drift.baselines import Baseline, Predecessor
from defectflow.monitoring.drift.blocks import Blocks, Table, Windows
from defectflow.monitoring.drift.comparison import Comparison, as_seen_then, compare
from defectflow.monitoring.drift.indicators import INDICATORS, NAMES, OF_PICTURE, columns_of
from defectflow.results.drift import SIGNALS, SignalName

WINDOWS = (7, 11, 44)
"""In blocks. The first is how long a change must last, and the others are for frames that repeat each other."""
SHORTEST = WINDOWS[0]
_PLAIN = 1.7  # the strength from which a spell ends as soon as its change is under the limit
_WELL_UNDER = 0.6  # of the limit, where a weaker one ends, or it would end and begin again by chance
_CALM_ERRORS = 0.2
_BASELINE_WORTHS = (30, 1000)  # independent parts: the fewest that show their spread, and enough for a small share
_VARIED = 0.5  # the share of new frames
_NARROWEST = 0.2  # of the training pictures' variance; frames that vary less are taken to show one part
_PARTS_OF_A_PRODUCT = ("light", "focus", "framing")


@dataclass(frozen=True, eq=False)
class Spell:
    """A stretch in which one signal differed from one baseline. Its places are indices of blocks."""

    signal: SignalName
    baseline: Baseline
    column: int
    """The indicator that showed it first."""
    offset: float
    """That indicator's, at the alarm."""
    words: tuple[str, ...]
    """What had changed by then, the plainest change first."""
    onset: int
    """Where the change began, as far as can be told afterwards."""
    alarm: int
    """Where it was sure."""
    end: int | None
    """Where it was surely over. None while it lasts."""

    def explains(self, other: "Spell") -> bool:
        """Tell whether this is a new product, whose light, focus or framing the other spell takes for a fault."""
        ends_with_it = self.end is None or (other.end is not None and other.end <= self.end + SHORTEST)
        is_one_change = other.baseline is self.baseline or other.onset <= self.alarm
        is_within = other.alarm >= self.onset and ends_with_it and is_one_change
        return self.signal == "product" and other.signal in _PARTS_OF_A_PRODUCT and is_within


@dataclass(frozen=True)
class History:
    """What a stream was compared with, and what came of it."""

    baselines: list[Baseline]
    spells: list[Spell]
    checked: set[SignalName]
    """The signals for which the latest parts were enough."""
    model_start: int
    """The first block of the latest model."""

    @cached_property
    def named(self) -> set[Spell]:
        """The spells that no other one explains."""
        products = [spell for spell in self.spells if spell.signal == "product"]
        return {spell for spell in self.spells if not any(product.explains(spell) for product in products)}

    def lasting(self) -> dict[SignalName, Spell]:
        """Return the newest spell of each signal that has drifted now. One against the line's own parts says most."""
        spells = [spell for each in self.episodes() for spell in sorted(each, key=_telling)]
        newest = {spell.signal: spell for spell in spells if spell.end is None and spell in self.named}
        return {signal: newest[signal] for signal in SIGNALS if signal in newest}

    def episodes(self) -> list[list[Spell]]:
        """Gather the spells that began together. One that begins while an older one lasts is news of its own."""
        episodes: list[list[Spell]] = []
        for spell in sorted(self.spells, key=lambda each: each.alarm):
            is_inherited = not OF_PICTURE[spell.column] and spell.onset <= self.model_start  # it may be far older
            for episode in episodes[::-1]:
                lasts = any(each.end is None or each.end > spell.onset for each in episode)
                if lasts and (is_inherited or spell.onset <= episode[0].alarm + SHORTEST):
                    episode.append(spell)
                    break
            else:
                episodes.append([spell])
        return episodes


def find_spells(
    blocks: Blocks,
    training: Baseline | None,
    dataset_start: int = 0,
    model_start: int = 0,
    predecessors: Sequence[Predecessor] = (),
) -> History:
    """Compare a stream with the training pictures and with its own first parts, after each of its blocks.

    The first parts are those since the model came, and for the pictures also those since its training data came.
    """
    history = History([], [], set(), model_start)
    if len(blocks) < SHORTEST:
        return history
    windows = {length: blocks.windows(length) for length in WINDOWS}
    is_varied = _variety(blocks.stretch(range(SHORTEST)), training).item() >= _VARIED

    def hold_against(baseline: Baseline) -> None:
        comparisons = {
            length: as_seen_then(compare(each, baseline, training, is_varied), each, length, predecessors, is_varied)
            for length, each in windows.items()
        }
        history.baselines.append(baseline)
        for signal in SIGNALS:
            history.spells.extend(_spells(signal, comparisons, baseline, blocks))
            is_known = np.isfinite(comparisons[SHORTEST].strength[-1, columns_of(signal)]).any()
            if is_known and len(blocks) >= SHORTEST + (baseline.blocks.stop if baseline.blocks else 0):
                history.checked.add(signal)

    if training is not None:
        hold_against(training)
    for start in sorted({dataset_start, model_start}):
        first = _first_calm_block(windows[SHORTEST], history.spells, start)
        for own in _first_parts(blocks, first, training):
            if len(own) == SHORTEST or not any(own.start < each.onset < own.stop for each in history.spells):
                baseline = Baseline.of_line(blocks, own)
                hold_against(baseline if start == model_start else baseline.of_pictures_only())
    return history


def onset(offsets: Table, change: float) -> int:
    """Return the place from which these offsets are nearer to `change` than to none, taken together."""
    gains = np.nan_to_num(offsets / change - 0.5)
    return len(offsets) - 1 - int(gains[::-1].cumsum().argmax())


def _first_parts(blocks: Blocks, first: int, training: Baseline | None) -> Iterator[range]:
    """Yield the shortest stretch from a block on that shows enough parts, and later one that shows many more."""
    wanted = list(_BASELINE_WORTHS)
    own = range(first, first + SHORTEST)
    while wanted and own.stop + SHORTEST <= len(blocks):
        stretch = blocks.stretch(own)
        if np.nanmax(stretch.worth(_variety(stretch, training)), initial=0) >= wanted[0]:
            wanted.pop(0)
            yield own
        own = range(first, first + 2 * len(own))


def _variety(stretch: Windows, training: Baseline | None) -> Table:
    return stretch.variety(
        stretch.variance if training is None else np.fmax(stretch.variance, _NARROWEST * training.variance)
    )


def _telling(spell: Spell) -> tuple[bool, int]:
    return spell.baseline.blocks is not None, -spell.alarm


def _first_calm_block(windows: Windows, spells: list[Spell], start: int) -> int:
    """Skip a start with many errors or in the middle of a spell, unless the line has never been otherwise."""
    is_calm = windows.mean[:, NAMES.index("error")] <= _CALM_ERRORS
    is_calm |= np.isnan(windows.mean[:, NAMES.index("error")])  # under an earlier model
    for spell in spells:
        if spell.end is not None:
            is_calm[spell.onset : spell.end] = False
    calm = np.flatnonzero(is_calm[start + SHORTEST - 1 :])
    return start + int(calm[0]) if len(calm) else start


def _spells(
    signal: SignalName, comparisons: Mapping[int, Comparison], baseline: Baseline, blocks: Blocks
) -> Iterator[Spell]:
    own = columns_of(signal)
    strengths = {length: np.fmax.reduce(each.strength[:, own], axis=1) for length, each in comparisons.items()}
    unrests = {length: np.fmax.reduce(each.unrest[:, own], axis=1) for length, each in comparisons.items()}
    alarms = {length: np.flatnonzero(strength >= 1) for length, strength in strengths.items()}
    ends = {
        under: {length: np.flatnonzero(each < under) for length, each in unrests.items()} for under in (1, _WELL_UNDER)
    }
    calm = baseline.blocks.stop - 1 if baseline.blocks else -1
    while found := _next_window(alarms, calm):
        alarm, length = found
        offsets, strength, _ = (table[alarm] for table in comparisons[length])
        moved = sorted(own[strength[own] >= 1].tolist(), key=lambda each: -strength[each])
        column = moved[0]
        offset = float(offsets[column])
        words = tuple(dict.fromkeys(INDICATORS[NAMES[each]].words(offsets[each]) for each in moved))
        is_plain = np.nanmax(strengths[length][alarm : alarm + length]) >= _PLAIN
        ending = _next_window(ends[1 if is_plain else _WELL_UNDER], alarm)
        earliest = max(calm - SHORTEST + 1, 0)
        began = earliest + onset(baseline.offset(blocks.means[earliest : alarm + 1])[:, column], offset)
        yield Spell(signal, baseline, column, offset, words, began, alarm, ending[0] if ending else None)
        if ending is None:
            return
        calm = ending[0]


def _next_window(candidates: Mapping[int, NDArray[np.intp]], after: int) -> tuple[int, int] | None:
    """Return the last block and the length of the first window among the candidates that lies wholly after a block."""
    firsts = [(ends[np.searchsorted(ends, after + length) :][:1], length) for length, ends in candidates.items()]
    return min(((int(end[0]), length) for end, length in firsts if len(end)), default=None)
