"""A model folder under audit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow import runtime
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.learned import Learned
from defectflow.data.lot import Lot
from defectflow.data.renaming import Renaming
from defectflow.evaluation.evidence import boxed_classes
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.shipped import ShippedModel
from defectflow.runtime import Card, Inspection
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.rules import Rules
from defectflow.runtime.verdict import Signals


class AuditedModel:
    """A model folder that judges each file once. It is run as `predict` runs it, so no code in it is executed."""

    def __init__(self, folder: Path, names: Collection[str], renaming: Renaming) -> None:
        self.folder = folder
        self.learned = Learned.load(folder)
        self.inspections: dict[str, Inspection] = {}
        self._shipped = ShippedModel(folder, names, renaming, runtime=runtime)
        self.card = self._shipped.card
        self.fingerprint = Card.load(folder).fingerprint  # before its classes are renamed

    def inspect(self, root: Path, files: Iterable[str]) -> None:
        """Add to `inspections` those of the files below `root` that it lacks."""
        missing = (file for file in files if file not in self.inspections)
        self.inspections.update(inspect_each(lambda file: (file, self._inspection(root / file)), missing))

    def _inspection(self, path: Path) -> Inspection:
        """An image that the model cannot take stops its part as a refused frame does, and leaves the figures whole."""
        inspection = self._shipped.inspect(path)
        return inspection if inspection.signals else replace(inspection, signals=Signals(0, inspection.error))

    def predictions(self, examples: Sequence[Example]) -> Predictions:
        """Return its predictions on one or more examples of a lot."""
        files = [example.file for example in examples]
        self.inspect(examples[0].root, files)
        return Predictions(self.card, files, [self.inspections[file] for file in files])

    def rules_for(self, lot: Lot) -> Rules:
        """Return its rules as they read a lot's labels.

        One size for all defects holds for whatever the lot calls them. A required class that is labelled nowhere in
        the lot says nothing of any part.
        """
        rules = self.card.rules
        if self.card.class_agnostic and ONE_CLASS in rules.min_size:
            names = sorted({ONE_CLASS, *boxed_classes(lot.examples, lot.good_classes)})
            rules = replace(rules, min_size=dict.fromkeys(names, rules.min_size[ONE_CLASS]))
        labelled = boxed_classes(lot.examples, ())
        return replace(rules, required=tuple(name for name in rules.required if name in labelled))

    def has_seen(self, examples: Sequence[Example]) -> NDArray[np.bool_]:
        """Tell which examples it learned from, or are in a group with one that it did. None is, if nothing says."""
        digests = self.learned.among(example.digest for example in examples) if self.learned else set()
        groups = {example.group for example in examples if example.digest in digests}
        return np.array([example.group in groups for example in examples], bool)
