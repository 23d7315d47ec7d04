"""Analysing one stream: its history, and the part with which each lasting change began."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.drift.baselines import Baseline
from defectflow.monitoring.drift.blocks import Blocks
from defectflow.monitoring.drift.indicators import NAMES
from defectflow.monitoring.drift.spells import History, Spell, find_spells, onset
from defectflow.monitoring.drift.streams import Stream, rows_between
from defectflow.recording.reader import Record
from defectflow.results.drift import SignalName
from defectflow.runtime.reference import Reference

_FEW = 10  # parts; so few before a change may look as they did by chance


class Change(NamedTuple):
    """A spell that lasts, and its first part."""

    spell: Spell
    number: int
    time: float
    is_from_the_start: bool
    """Whether the line has never been seen otherwise."""


@dataclass(frozen=True)
class Analysis:
    """All that is known of one stream."""

    stream: Stream
    blocks: Blocks
    reference: Reference | None
    history: History
    changes: dict[SignalName, Change]


def analyse(record: Record, stream: Stream) -> Analysis:
    """Find what has drifted in a stream of the record."""
    card = stream.model.card
    reference = None if card.reference is None else Reference.from_json(card.reference)
    blocks = stream.blocks()
    dataset = card.lineage.get("dataset")
    same_data = [number for number, model in stream.models.items() if model.card.lineage.get("dataset") == dataset]
    model_start = _first(blocks.counts[:, NAMES.index("ng")] > 0)
    dataset_start = min(_first(np.isin(blocks.models, same_data)), model_start)
    history = find_spells(blocks, reference and Baseline.of_training(reference), dataset_start, model_start)
    changes = {signal: _change(record, stream, blocks, spell) for signal, spell in history.lasting().items()}
    return Analysis(stream, blocks, reference, history, changes)


def _first(marks: NDArray[np.bool_]) -> int:
    return int(marks.argmax()) if marks.any() else len(marks)


def _change(record: Record, stream: Stream, blocks: Blocks, spell: Spell) -> Change:
    """Narrow a spell's onset down from a block to a part."""
    first = blocks.numbers[max(spell.onset - 1, 0), 0]
    last = blocks.numbers[min(spell.onset + 1, spell.alarm), 1]
    rows = rows_between(record, stream, int(first), int(last))
    place = onset(spell.baseline.offset(rows.values.astype(np.float64))[:, spell.column], spell.offset)
    is_from_the_start = spell.onset == 0 and place < _FEW
    place = 0 if is_from_the_start else place
    return Change(spell, int(rows.numbers[place]), float(rows.times[place]), is_from_the_start)
