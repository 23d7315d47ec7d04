"""Putting a model through test images, and the stored record of what it did."""

import json
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from defectflow.data.formats.entry import fold
from defectflow.data.parts import ONE_CLASS, Part
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.robustness import CONDITIONS, disturbed
from defectflow.runtime import Card, Detections, Inspection, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.detections import MIN_SCORE, Candidates, suppress
from defectflow.runtime.images import read_image

Figures = dict[str, float | None]
_SAMPLE_PIXELS = 50_000_000  # of the images for robustness and latency, unless a cap is set
_SAMPLE_IMAGES = (10, 200)


@dataclass(frozen=True)
class Trial:
    card: Card
    files: list[str]
    inspections: list[Inspection]
    robustness: dict[str, Figures] = field(default_factory=dict)
    """Headline figures under each condition and under `clean`, on `sample` images."""
    sample: int = 0
    latency_ms: tuple[float, float] = (math.nan, math.nan)
    """Median and 95th percentile, from file to verdict."""
    megabytes: float = math.nan

    def evidence(self, parts: Sequence[Part], good_classes: Collection[str], one_class_too: bool = False) -> Evidence:
        falls = [
            before - after
            for figures in self.robustness.values()
            for key in ("map50", "accuracy")
            if (before := self.robustness["clean"][key]) is not None and (after := figures[key]) is not None
        ]
        gathered = Evidence.gather(parts, good_classes, self.card, self.inspections)
        measured = partial(replace, robustness_drop=float(np.max(falls, initial=0)), latency_ms=self.latency_ms[1])
        if not one_class_too or self.card.class_agnostic:
            return measured(gathered)
        card = replace(self.card, classes=(ONE_CLASS,), good_classes=(), class_agnostic=True, voting=False)
        defects = (inspection.detections.defects(self.card.good_classes) for inspection in self.inspections)
        merged = [
            replace(each, detections=suppress(Candidates(d.boxes, d.scores[:, None], max(p.width, p.height)), card))
            for each, d, p in zip(self.inspections, defects, parts, strict=True)
        ]
        return measured(gathered, one_class=measured(Evidence.gather(parts, good_classes, card, merged)))

    def save(self, path: Path) -> None:
        found = [inspection.detections for inspection in self.inspections]
        facts = {key: value for key, value in vars(self).items() if key != "inspections"} | {"card": asdict(self.card)}
        np.savez(
            path,
            facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
            verdicts=[inspection.verdict for inspection in self.inspections],
            counts=[len(each) for each in found],
            boxes=np.concatenate([each.boxes for each in found]),
            scores=np.concatenate([each.scores for each in found]),
            labels=np.concatenate([(each.classes[:, None] == self.card.classes).argmax(1) for each in found]).astype(
                np.int16
            ),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            facts = json.loads(stored["facts"].tobytes())
            card = Card.from_fields(facts.pop("card"))
            everything = Detections(stored["boxes"], stored["scores"], np.array(card.classes)[stored["labels"]])
            ends = stored["counts"].cumsum()
            rows = zip(stored["verdicts"].tolist(), ends - stored["counts"], ends, strict=True)
            return cls(card, inspections=[Inspection(v, everything[start:end]) for v, start, end in rows], **facts)


def inspect_parts(inspector: Inspector, parts: Sequence[Part]) -> list[Inspection]:
    return list(inspect_each(lambda part: inspector.inspect(part.path, min_score=MIN_SCORE), parts))


def plain_trial(inspector: Inspector, parts: Sequence[Part]) -> Trial:
    """Without robustness or timing."""
    return Trial(inspector.card, [part.file for part in parts], inspect_parts(inspector, parts))


def run_trial(
    folder: Path, parts: Sequence[Part], good_classes: Collection[str], reference: Card, thorough: bool
) -> Trial:
    """Score the model in `folder`. The candidate's card, `reference`, makes the trials of two models alike.

    Robustness is measured on a sample of the images, or on all if `thorough`.
    """
    loaded = Inspector.load(folder, threads=1)
    spelling = {fold(name): name for name in (*reference.classes, *(n for p in parts for n in p.classes.tolist()))}
    classes, good = (
        [spelling.get(fold(n), n) for n in names] for names in (loaded.card.classes, loaded.card.good_classes)
    )
    card = replace(loaded.card, classes=tuple(classes), good_classes=tuple(good))
    inspector = Inspector(card, loaded.network)
    trial = plain_trial(inspector, parts)
    chosen = range(len(parts)) if thorough else affordable(parts)
    sample = [parts[row] for row in chosen]

    def under_each(part: Part) -> list[Inspection]:
        image = read_image(part.path)
        changed = (disturbed(image, part, condition, reference) for condition in CONDITIONS)
        return [inspector.inspect(each, channels="rgb", min_score=MIN_SCORE) for each in changed]

    results: dict[str, Sequence[Inspection]] = {"clean": [trial.inspections[row] for row in chosen]}
    results |= zip(CONDITIONS, zip(*inspect_each(under_each, sample), strict=True), strict=True)
    robustness = {
        condition: Metrics(Evidence.gather(sample, good_classes, card, found)).headlines()
        for condition, found in results.items()
    }
    timing, megabytes = latency(Inspector.load(folder), parts), (folder / NETWORK_FILE).stat().st_size / 1e6
    return replace(trial, robustness=robustness, sample=len(sample), latency_ms=timing, megabytes=megabytes)


def affordable(parts: Sequence[Part]) -> list[int]:
    """The rows of a fixed sample, which is smaller the larger the images are."""
    count = np.clip(_SAMPLE_PIXELS // np.mean([part.width * part.height for part in parts]), *_SAMPLE_IMAGES)
    return list(np.argsort([part.digest for part in parts])[: int(count)].tolist())


def latency(inspector: Inspector, parts: Sequence[Part]) -> tuple[float, float]:
    """Median and 95th percentile in ms, from file to verdict, on a sample of the images."""
    seconds, sample = [], [parts[row] for row in affordable(parts)]
    for part in [sample[0], *sample]:  # the first call warms the session up
        start = time.perf_counter()
        inspector.inspect(part.path)
        seconds.append(time.perf_counter() - start)
    median, slow = np.percentile(seconds[1:], [50, 95]) * 1000
    return float(median), float(slow)
