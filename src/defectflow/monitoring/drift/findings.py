"""Putting an analysis into words, and into the records that `monitor` prints."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from defectflow.monitoring.drift.analysis import Analysis, Change
from defectflow.monitoring.drift.blocks import BLOCK
from defectflow.monitoring.drift.indicators import INDICATORS, NAMES
from defectflow.monitoring.drift.spells import SHORTEST, Spell
from defectflow.recording.reader import Record, Search
from defectflow.results.drift import SIGNALS, DriftResult, Episode, Signal, SignalName, StationDrift, clock, iso_time

FEWEST_PARTS = SHORTEST * BLOCK
_ERRORS_READ = 200
_MOST_WORDS = 3


def drift_result(record: Record, analyses: Sequence[Analysis]) -> DriftResult:
    """Sum up the analyses of a record's streams."""
    stations = [_station(record, analysis) for analysis in analyses]
    drifted = [station for station in stations if station.drift]
    summaries = [f"{_label(each, stations)}{each.summary}" for each in drifted or stations]
    return DriftResult(
        drift=bool(drifted),
        enough_parts=any(signal.checked for station in stations for signal in station.signals),
        summary=" ".join(summaries) or f"Too few parts to tell: there are none, and it takes {FEWEST_PARTS}.",
        signals=[_at_any_station(name, stations) for name in SIGNALS],
        stations=stations,
    )


def _label(station: StationDrift, stations: Sequence[StationDrift]) -> str:
    return f"{station.title}: " if len(stations) > 1 else ""


def _at_any_station(name: SignalName, stations: Sequence[StationDrift]) -> Signal:
    found = [(signal, station) for station in stations for signal in station.signals if signal.name == name]
    drifted = [(signal, station) for signal, station in found if signal.drifted]
    is_checked = any(signal.checked for signal, _ in found)
    if not drifted:
        summaries = [signal.summary for signal, _ in found if signal.checked == is_checked]
        return Signal(name, False, None, is_checked, summaries[0] if summaries else "Too few parts.")
    since = min((signal.since for signal, _ in drifted if signal.since), key=datetime.fromisoformat)
    summary = " ".join(f"{_label(station, stations)}{signal.summary}" for signal, station in drifted)
    return Signal(name, True, since, True, summary)


def _station(record: Record, analysis: Analysis) -> StationDrift:
    stream = analysis.stream
    signals = [_signal(record, analysis, name) for name in SIGNALS]
    return StationDrift(
        station=stream.station or None,
        model=stream.model.name,
        version=stream.model.version,
        parts=stream.parts,
        last_part=iso_time(stream.last_time),
        has_reference=analysis.reference is not None,
        drift=bool(analysis.changes),
        summary=_summary(analysis, signals),
        signals=signals,
        episodes=[_episode(analysis, spells) for spells in analysis.history.episodes()],
    )


def _summary(analysis: Analysis, signals: Sequence[Signal]) -> str:
    parts = analysis.stream.parts
    if analysis.changes:
        first = min(analysis.changes.values(), key=lambda change: change.number)
        start = ", the first part on record" if first.is_from_the_start else ""
        how = " ".join(signal.summary for signal in signals if signal.drifted)
        return f"The line has drifted since {clock(first.time)}{start}. {how}"
    if analysis.history.checked:
        return "No drift: the line is back to normal." if analysis.history.spells else f"No drift in {parts:,} parts."
    if analysis.reference is not None:
        return f"Too few parts to tell: {parts:,}, and it takes {FEWEST_PARTS} that could be read."
    return (
        f"Too few parts to tell. This model does not know its training pictures, so it takes {2 * FEWEST_PARTS} parts "
        f"since it came: {FEWEST_PARTS} to learn what is normal, and as many to compare with them."
    )


def _signal(record: Record, analysis: Analysis, name: SignalName) -> Signal:
    if change := analysis.changes.get(name):
        cause = _commonest_error(record, analysis, change) if name == "error_share" else ""
        return Signal(name, True, iso_time(change.time), True, _in_words(analysis, change.spell) + cause)
    product = analysis.changes.get("product")
    lasting = [spell for spell in analysis.history.spells if spell.signal == name and spell.end is None]
    if product and lasting:
        return Signal(name, False, None, False, f"Differs too ({lasting[0].words[0]}), as another product would.")
    is_checked = name in analysis.history.checked
    return Signal(name, False, None, is_checked, "Steady." if is_checked else "Too few parts.")


def _in_words(analysis: Analysis, spell: Spell) -> str:
    """Say how the line differs, by its latest parts."""
    recent = analysis.blocks.means[-SHORTEST:, spell.column]
    expected = (spell.baseline.low if spell.offset < 0 else spell.baseline.high)[spell.column]
    now = float(np.nanmean(recent)) if np.isfinite(recent).any() else math.nan
    if not (now - expected) * spell.offset > 0:  # it is coming back, or the latest frames could not be read
        now = expected + spell.offset
    then = "in training" if spell.baseline.blocks is None else "at first"
    words = INDICATORS[NAMES[spell.column]].words(spell.offset)
    listed = ", ".join(spell.words[:_MOST_WORDS])
    was = "" if spell.baseline.blocks is None else f" from {expected:.1%}"
    sentences: dict[SignalName, str] = {
        "light": f"The frames are {abs(math.expm1(now - expected)):.0%} {words} than {then}.",
        "focus": f"The frames are {words} than {then}.",
        "framing": f"The camera or the part has moved: {listed}.",
        "product": f"The product looks other than {then}: {listed}.",
        "scores": f"The parts' top scores {words} from {expected:.0%} to {now:.0%} of the threshold, on average.",
        "ng_share": f"The share of NG {words}{was} to {now:.1%}.",
        "error_share": f"The share of ERROR {words}{was} to {now:.1%}.",
    }
    return sentences[spell.signal]


def _commonest_error(record: Record, analysis: Analysis, change: Change) -> str:
    search = Search(verdicts=["ERROR"], station=analysis.stream.station, first=change.number)
    latest = itertools.islice(record.parts(search, newest_first=True), _ERRORS_READ)
    causes = Counter(part.result.get("error") for part in latest).most_common(1)
    return f" The commonest cause: {causes[0][0]}." if causes and causes[0][0] else ""


def _episode(analysis: Analysis, spells: Sequence[Spell]) -> Episode:
    times = analysis.blocks.times
    named = {spell.signal for spell in spells if spell in analysis.history.named} or {spells[0].signal}
    exact = [change.time for change in analysis.changes.values() if change.spell in spells]
    ends = [spell.end for spell in spells if spell.end is not None]
    return Episode(
        signals=[name for name in SIGNALS if name in named],
        since=iso_time(min(exact, default=times[spells[0].onset, 0])),
        noticed=iso_time(times[spells[0].alarm, 1]),
        until=iso_time(times[max(ends), 1]) if len(ends) == len(spells) else None,
    )
