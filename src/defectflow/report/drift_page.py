"""The page that shows whether a line has drifted, with charts, and pictures from before and after."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from defectflow.monitoring.drift.analysis import Analysis, Change
from defectflow.monitoring.drift.indicators import INDICATORS, NAMES
from defectflow.recording.reader import Part, Record, Search
from defectflow.report import drawing
from defectflow.report.templating import template
from defectflow.results.drift import TITLES, DriftResult, Signal, SignalName, clock
from defectflow.runtime.images import ImageError, read_image
from defectflow.runtime.records import Verdict

_PICTURES = 3  # in a row
_MOST_TRIED = 500  # images
_SIDE = 480
_POINTS = 200  # the most in a chart
_USUAL: dict[SignalName, str] = {
    "light": "brightness",
    "focus": "sharpness_x",
    "framing": "outer_levels_x",
    "product": "contrast",
    "scores": "score",
    "ng_share": "ng",
    "error_share": "error",
}
"""What is drawn of a signal that has never drifted."""

_TELLING: dict[SignalName, list[Verdict]] = {"ng_share": ["NG"], "error_share": ["ERROR"]}
"""The parts that are shown where only a share has risen."""


class Chart(NamedTuple):
    """One signal over a stream's parts. Places are from 0 to 100, from the left and from the top."""

    signal: Signal
    points: list[tuple[float, float]]
    expected: float | None
    spells: list[tuple[float, float]]


class Picture(NamedTuple):
    jpeg: bytes
    caption: str


class Gallery(NamedTuple):
    """Pictures from before and after one change."""

    signals: list[SignalName]
    before: list[Picture]
    after: list[Picture]


def drift_page(record: Record, result: DriftResult, analyses: Sequence[Analysis]) -> str:
    """Return the text of the self-contained page."""
    sections = [
        (station, _span(analysis), _charts(analysis, station.signals), list(_galleries(record, analysis)))
        for station, analysis in zip(result.stations, analyses, strict=True)
    ]
    return template("drift.html").render(
        result=result,
        sections=sections,
        titles=TITLES,
        folder=record.folder.resolve(),
        now=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        clock=clock,
    )


def _span(analysis: Analysis) -> list[str]:
    times = analysis.blocks.times
    return [clock(times[0, 0]), clock(times[-1, 1])] if len(times) else []


def _charts(analysis: Analysis, signals: Sequence[Signal]) -> list[Chart]:
    return [_chart(analysis, signal) for signal in signals] if len(analysis.blocks) > 1 else []


def _chart(analysis: Analysis, signal: Signal) -> Chart:
    blocks = analysis.blocks
    spells = [spell for spell in analysis.history.spells if spell.signal == signal.name]
    change = analysis.changes.get(signal.name)
    shown = change.spell if change else next(reversed(spells), None)
    column = shown.column if shown else NAMES.index(_USUAL[signal.name])
    baselines = [shown.baseline] if shown else analysis.history.baselines[::-1]
    levels = [float(each.low[column] + each.high[column]) / 2 for each in baselines]
    expected = [level for level in levels if np.isfinite(level)][:1]

    starts = np.unique(np.linspace(0, len(blocks), _POINTS, endpoint=False).astype(int))
    middles = (starts + np.append(starts[1:], len(blocks))) / 2
    counts = np.add.reduceat(blocks.counts[:, column], starts)
    values = np.add.reduceat(blocks.sums[:, column], starts)[counts > 0] / counts[counts > 0]
    everything = [*values.tolist(), *expected] or [0.0]
    middle = (max(everything) + min(everything)) / 2
    # A steady signal must look steady, so the scale always has room for a change that would count.
    noise = float(np.median(np.abs(np.diff(values)))) if len(values) > 1 else 0
    height = max(1.2 * float(np.ptp(everything)), 4 * INDICATORS[NAMES[column]].least_rise, 15 * noise)

    def across(block: float) -> float:
        return round(100 * block / len(blocks), 1)

    def down(value: float) -> float:
        return round(50 - 100 * (value - middle) / height, 1)

    named = [spell for spell in spells if spell in analysis.history.named]
    return Chart(
        signal,
        points=[(across(block), down(value)) for block, value in zip(middles[counts > 0], values, strict=True)],
        expected=down(expected[0]) if expected else None,
        spells=[(across(spell.onset), across(spell.end or len(blocks))) for spell in named],
    )


def _galleries(record: Record, analysis: Analysis) -> Iterator[Gallery]:
    """Yield pictures for each episode that lasts, the newest first. A steady line shows how it looks now."""
    if not analysis.changes:
        yield Gallery([], _of_training(analysis), _kept(record, analysis, Search()))
    for episode in reversed(analysis.history.episodes()):
        changes = [change for change in analysis.changes.values() if change.spell in episode]
        if changes:
            start = min(changes, key=lambda change: change.number)
            signals = [change.spell.signal for change in changes]
            verdicts = _TELLING.get(signals[0], []) if changes[0].spell.offset > 0 else []
            after = _kept(record, analysis, Search(first=max(change.number for change in changes), verdicts=verdicts))
            yield Gallery(signals, _before(record, analysis, start), after)


def _before(record: Record, analysis: Analysis, change: Change) -> list[Picture]:
    """Show the line as it was at first, which a slow change has not yet touched, or else the training pictures."""
    start = change.spell.baseline.blocks.start if change.spell.baseline.blocks else 0
    own = Search(first=int(analysis.blocks.numbers[start, 0]), last=change.number - 1)
    return _kept(record, analysis, own, newest_first=False) or _of_training(analysis)


def _of_training(analysis: Analysis) -> list[Picture]:
    pictures = analysis.reference.pictures if analysis.reference else ()
    return [Picture(jpeg, "A training picture") for jpeg in pictures]


def _kept(record: Record, analysis: Analysis, search: Search, newest_first: bool = True) -> list[Picture]:
    """Return some of a stream's kept images. The random sample comes first, since the others are all rejects."""
    station = analysis.stream.station
    searches = [replace(search, station=station, has_image=True, is_sampled=each) for each in (True, False)]
    parts = itertools.chain.from_iterable(record.parts(each, newest_first=newest_first) for each in searches)
    pictures: dict[int, Picture] = {}
    for part in itertools.islice(parts, _MOST_TRIED):
        if part.model.name == analysis.stream.model.name and part.number not in pictures:
            with suppress(ImageError):  # it is why the part was ERROR, or it has just been pruned
                pictures[part.number] = _picture(part)
        if len(pictures) == _PICTURES:
            break
    return [pictures[number] for number in sorted(pictures)]


def _picture(part: Part) -> Picture:
    jpeg = drawing.draw(read_image(part.image or b""), part.model.card, (), side=_SIDE)
    return Picture(jpeg, " · ".join(filter(None, (clock(part.time), part.verdict, part.part_id or part.file))))
