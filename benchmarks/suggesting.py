"""Whether retraining on 50 suggested images gains as much as on 150 random ones.

Usage: python -m benchmarks.suggesting WORK_FOLDER [--datasets FOLDER] [--split val] [--defective 0.2] [--steps N]
       [CASE...]

A weak model learns from a few images, and `suggest` picks from a pool with the share `--defective` of defective parts.
The dataset's own labels play the labeller. Every training starts from pretrained weights and takes the same steps.
Results are kept in WORK_FOLDER, so an interrupted benchmark goes on where it was.
"""

import argparse
import hashlib
import itertools
import json
import os
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch

from defectflow.config.loading import load_params
from defectflow.config.train import TrainParams
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.sample import write_sample
from defectflow.data.sizing import input_size
from defectflow.data.validation import validate
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.export.folder import write_model
from defectflow.export.frames import fit_frame_check
from defectflow.export.graph import to_onnx
from defectflow.files import write_atomically
from defectflow.monitoring.selection.pool import Photo, Pool
from defectflow.monitoring.selection.suggesting import suggest
from defectflow.results import from_json, to_json
from defectflow.runtime import Card, Inspector
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.detections import MIN_SCORE
from defectflow.runtime.images import read_image
from defectflow.training import loop
from defectflow.training.plan import Plan, TrainingData, make_plan
from defectflow.training.trained import best_network
from defectflow.training.validation import torch_network

SUGGESTED = 50
AT_RANDOM = 150
_POOL = 500
_SCORED = (100, 30)  # defective and good images, at most
_FIRST_GOOD = 10
_BATCHES_IN_EPOCH = 5
_ENOUGH_OF_A_BOX = 0.25


@dataclass(frozen=True)
class Case:
    """A dataset, and how the weak model is made from it."""

    defective: int
    """The defective images that it learns from."""
    steps: int
    settings: tuple[str, ...] = ()
    in_pieces: bool = False
    """Whether each image is cut in nine, which gives good parts to a set that has none."""


CASES = {
    "sample": Case(1, 120),
    "deeppcb": Case(2, 160),
    "aluminum-sheet": Case(6, 240, in_pieces=True),
    "magnetic-tile": Case(10, 100, ("data.unlabelled=good", "train.input_size=256")),
}


@dataclass(frozen=True)
class Outcome:
    """What one training came to."""

    map50: float
    new_defective: int
    """Among the images that were added."""


@dataclass(frozen=True)
class _EvenPlan(Plan):
    """A plan whose epochs have one length whatever the data, so that all trainings take the same steps."""

    def images_per_epoch(self, images: int) -> int:
        return _BATCHES_IN_EPOCH * self.batch_size


class Trial:
    """One seed's division of a dataset into a first training set, a pool, and the images that are scored."""

    def __init__(self, case: Case, dataset: Dataset, options: argparse.Namespace, seed: int, folder: Path) -> None:
        self.case = case
        self.good_classes = dataset.good_classes
        self.folder = folder
        recipe = load_params(None, [*case.settings, f"train.seed={seed}", "train.batch_size=8"]).train
        self.recipe: TrainParams = recipe.model_copy(update={"input_size": input_size(dataset.split("train"), recipe)})
        lots = random.Random(seed)
        defective, good = self._sorted(dataset.split(options.split), random.Random(0))
        self.scored = defective[: _SCORED[0]] + good[: _SCORED[1]]
        defective, good = self._sorted(dataset.split("train"), lots)
        self.first = _with_every_class(defective, case.defective) + good[:_FIRST_GOOD]
        # Few sets have enough good parts in training. No other group of the scored split is ever scored.
        good += self._sorted([*dataset.split("val"), *dataset.split("test")], lots)[1]
        used = {example.group for example in (*self.first, *self.scored)}
        good = [example for example in good if example.group not in used][: round(_POOL * (1 - options.defective))]
        count = int(len(good) * options.defective / (1 - options.defective))
        self.pool = [example for example in defective if example.group not in used][:count] + good
        lots.shuffle(self.pool)

    def _sorted(self, examples: Sequence[Example], lots: random.Random) -> tuple[list[Example], list[Example]]:
        """The defective images and the good ones, each shuffled."""
        shuffled = lots.sample([example for example in examples if not example.tags], sum(not e.tags for e in examples))
        defective = [example for example in shuffled if example.is_defective(self.good_classes)]
        return defective, [example for example in shuffled if not example.is_defective(self.good_classes)]

    def weak(self) -> Outcome:
        """Train on the first images, and write the model folder that `suggest` reads."""
        network, card = self._trained(self.first)
        graph = to_onnx(network)
        card = replace(card, sha256=hashlib.sha256(graph).hexdigest())
        check = fit_frame_check(Inspector.of_graphs(card, {NETWORK_FILE: graph}, 1), self.first, [])
        write_model(graph, replace(card, frame_check=check.to_json()), self.folder / "model")
        return Outcome(self._map50(network, card), 0)

    @cached_property
    def suggested(self) -> list[Example]:
        by_path = {example.path: example for example in self.pool}
        pool = Pool([Photo(path, path.name) for path in by_path], 0)
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            result = suggest(self.folder / "model", pool, Path(out), SUGGESTED, "labelme")
        return [by_path[pick.source] for pick in result.picks]

    def retrained(self, added: list[Example]) -> Outcome:
        defective = sum(example.is_defective(self.good_classes) for example in added)
        return Outcome(self._map50(*self._trained(self.first + added)), defective)

    def kept(self, name: str, measure: Callable[[], Outcome]) -> Outcome:
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_atomically(path, json.dumps(to_json(measure())))
        return from_json(Outcome, json.loads(path.read_bytes()))

    def _trained(self, examples: list[Example]) -> tuple[torch.nn.Module, Card]:
        plan = _EvenPlan(**vars(make_plan(examples, self.good_classes, self.recipe)))
        epochs = self.case.steps // plan.steps_per_epoch(len(examples))
        plan = replace(plan, recipe=plan.recipe.model_copy(update={"epochs": epochs}))
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint = Path(scratch) / "checkpoint.pt"
            for _ in loop.train(TrainingData(examples, self.first[-1:], plan), checkpoint):
                pass  # one good part scores the same each time, so the last weights are kept
            return best_network(plan, checkpoint), plan.card

    def _map50(self, network: torch.nn.Module, card: Card) -> float:
        inspector = Inspector(card, torch_network(network))
        inspections = [inspector.inspect(example.path, min_score=MIN_SCORE) for example in self.scored]
        return Metrics(Evidence.gather(self.scored, self.good_classes, card, inspections)).map50 or 0.0


def _with_every_class(examples: list[Example], least: int) -> list[Example]:
    """Take the first examples, and a later one for each class that they lack."""
    chosen = examples[:least]
    for example in examples[least:]:
        if not set(example.classes.tolist()) <= {name for each in chosen for name in each.classes.tolist()}:
            chosen.append(example)
    return chosen


def load_dataset(name: str, datasets: Path, work: Path) -> Dataset:
    """Validate and split a case's dataset, once."""
    root = work / "sample" if name == "sample" else datasets / name
    path = work / f"{name}.json"
    if not path.exists():
        if name == "sample" and not root.exists():
            write_sample(root, 1400)
        dataset = validate(root, load_params(None, CASES[name].settings))[0]
        if CASES[name].in_pieces:
            pieces = [piece for each in dataset.examples if each.split for piece in _pieces(each, work / name)]
            dataset = replace(dataset, examples=pieces)
        dataset.save(path)
    return Dataset.load(path, work / name if CASES[name].in_pieces else root)


def _pieces(example: Example, folder: Path) -> Iterator[Example]:
    """Write an image's pieces, but for any that holds only the edge of a defect."""
    folder.mkdir(parents=True, exist_ok=True)
    image = cv2.cvtColor(read_image(example.path), cv2.COLOR_RGB2BGR)
    width = example.width // 3
    height = example.height // 3
    areas = np.prod(example.boxes[:, 2:] - example.boxes[:, :2], axis=1)
    for x, y in itertools.product((0, width, 2 * width), (0, height, 2 * height)):
        boxes = np.clip(example.boxes - (x, y, x, y), 0, (width, height) * 2).astype(np.float32)
        shares = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) / areas
        kept = shares >= _ENOUGH_OF_A_BOX
        if not shares[~kept].any():
            digest = f"{example.digest}-{x}-{y}"
            cv2.imwrite(str(folder / f"{digest}.jpg"), image[y : y + height, x : x + width])
            inside = {"boxes": boxes[kept], "classes": example.classes[kept], "ignored": example.ignored[kept]}
            yield replace(example, file=f"{digest}.jpg", digest=digest, width=width, height=height, **inside)


def outcomes(trial: Trial) -> list[Outcome]:
    """Return those of the weak model, of retraining on the suggested images, and on the random ones."""
    return [
        trial.kept("weak", trial.weak),
        trial.kept("suggested", lambda: trial.retrained(trial.suggested)),
        trial.kept("random", lambda: trial.retrained(trial.pool[:AT_RANDOM])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--datasets", type=Path, default=os.environ.get("DEFECTFLOW_DATASETS", "../shared/datasets"))
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--defective", type=float, default=0.1)
    parser.add_argument("--steps", type=int, help="of every training, in place of the case's own")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    print(f"| Dataset | Pool | Weak model | {SUGGESTED} suggested | {AT_RANDOM} random | Defective among them |")
    for name in options.cases:
        dataset = load_dataset(name, options.datasets, options.work)
        case = replace(CASES[name], steps=options.steps or CASES[name].steps)
        folder = options.work / f"{name}-{options.split}-{options.defective}-{case.steps}"
        trials = [Trial(case, dataset, options, seed, folder / str(seed)) for seed in range(options.seeds)]
        arms = list(zip(*map(outcomes, trials), strict=True))
        scores = [
            f"{statistics.fmean(each.map50 for each in arm):.3f} ({', '.join(f'{each.map50:.2f}' for each in arm)})"
            for arm in arms
        ]
        defective = " and ".join(f"{statistics.fmean(each.new_defective for each in arm):.0f}" for arm in arms[1:])
        print("", name, len(trials[0].pool), *scores, defective, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
