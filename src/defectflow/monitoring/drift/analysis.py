"""Analysing one stream: its history, and the part with which each lasting change began."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.drift.baselines import Baseline, Predecessor
from defectflow.monitoring.drift.blocks import Blocks
from defectflow.monitoring.drift.indicators import NAMES
from defectflow.monitoring.drift.spells import History, Spell, find_spells, onset
from defectflow.monitoring.drift.streams import Stream, rows_between
from defectflow.recording.reader import Record, RecordedModel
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
    reference = _reference(stream.model)
    blocks = stream.blocks()
    by_dataset = defaultdict(list)
    for number, model in stream.models.items():
        by_dataset[model.card.lineage.get("dataset")].append(number)
    same_data = by_dataset.pop(stream.model.card.lineage.get("dataset"))
    earlier = ((_reference(stream.models[own[-1]]), np.isin(blocks.models, own)) for own in by_dataset.values())
    predecessors = [Predecessor(Baseline.of_training(known), judged) for known, judged in earlier if known]
    model_start = _first(blocks.counts[:, NAMES.index("ng")] > 0)
    dataset_start = min(_first(np.isin(blocks.models, same_data)), model_start)
    training = Baseline.of_training(reference) if reference else None
    history = find_spells(blocks, training, dataset_start, model_start, predecessors)
    changes = {signal: _change(record, stream, blocks, spell) for signal, spell in history.lasting().items()}
    return Analysis(stream, blocks, reference, history, changes)


def _reference(model: RecordedModel) -> Reference | None:
    return None if model.card.reference is None else Reference.from_json(model.card.reference)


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
