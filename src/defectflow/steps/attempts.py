"""Counting how often candidates have been tried. Each run keeps its own record in MLflow, where every clone sees it."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from defectflow.data.examples import Example
from defectflow.project import Project, digest
from defectflow.stores.experiments import list_runs
from defectflow.stores.tracking import Run

_TAG = "gate_attempt"
_SAMPLE = 64  # image digests, which stand for a test of any size
_PREFIX = 10
MONTH = 31 * 24 * 3600


@dataclass(frozen=True)
class _Attempt:
    champion: int | None
    identity: str
    """Of the network and the test. Judging those two again is no new attempt."""
    time: float
    images: int
    sample: list[str]

    def shares_half_of(self, test: set[str]) -> bool:
        shared = self.images * len(test.intersection(self.sample)) / len(self.sample)
        return 2 * shared >= len(test)


class Count(NamedTuple):
    attempt: int
    """The number of this one against the champion: on much the same test, or on any within a month."""
    test_uses: int
    """How many runs have been judged on at least half of these images, this one included."""


def count_attempt(project: Project, run: Run, champion: int | None, network: str, examples: Sequence[Example]) -> Count:
    """Record this run's attempt with the network of that checksum, and count it among the others."""
    test = {example.digest[:_PREFIX] for example in examples}
    own = _Attempt(champion, digest(network, sorted(test)), time.time(), len(test), sorted(test)[:_SAMPLE])
    run.log_tags({_TAG: json.dumps(asdict(own))})
    others = [each.tags for each in list_runs(project, "tags.kind = 'run'", deleted_too=True) if each.id != run.id]
    attempts = [_Attempt(**json.loads(tags[_TAG])) for tags in others if _TAG in tags]
    against = {
        each.identity
        for each in attempts
        if each.champion == champion and (each.shares_half_of(test) or own.time - each.time < MONTH)
    }
    # A run of format 1 has no such record. Images never leave the test split, so it is taken to have used this one.
    unrecorded = sum("outcome" in tags and _TAG not in tags for tags in others)
    return Count(len(against | {own.identity}), 1 + unrecorded + sum(each.shares_half_of(test) for each in attempts))
