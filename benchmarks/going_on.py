"""Whether going on from a champion, after a fifth more data, matches a fresh training in a quarter of its epochs.

Usage: python -m benchmarks.going_on DATASET NEW_FOLDER [SETTING...]

It trains three times, and gives the best validation scores and the processor time of each.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from defectflow.config.loading import load_params
from defectflow.data.validation import validate
from defectflow.training import loop
from defectflow.training.parent import Parent, class_sources
from defectflow.training.plan import TrainingData
from defectflow.training.trained import best_network
from defectflow.training.transfer import at_rate, rate_share
from defectflow.training.validation import fitness
from defectflow.training.weights import save_network


def trained(title: str, training_data: TrainingData, checkpoint: Path) -> int:
    """Train, print a row, and return the number of epochs."""
    start = time.process_time()
    epochs = list(loop.train(training_data, checkpoint))
    best = max((epoch.validation for epoch in epochs if epoch.validation), key=fitness)
    cells = [len(training_data.training), len(epochs), f"{time.process_time() - start:.0f}"]
    print("", title, *cells, f"{best.map50:.3f}", f"{best.map50_95:.3f}", "", sep=" | ", flush=True)
    return len(epochs)


def main() -> None:
    source, work = (Path(argument).resolve() for argument in sys.argv[1:3])
    work.mkdir(parents=True)
    params = load_params(None, sys.argv[3:])
    dataset, _ = validate(source, params)
    later = set(sorted({example.group for example in dataset.split("train")})[::6])
    earlier = replace(dataset, examples=[example for example in dataset.examples if example.group not in later])

    print(" | Training | Images | Epochs | Seconds | mAP50 | mAP50-95 |")
    champion = TrainingData.of(earlier, params.train)
    trained("The champion", champion, work / "champion.pt")
    epochs = trained("Fresh", TrainingData.of(dataset, params.train), work / "fresh.pt")

    then = champion.plan
    save_network(best_network(then, work / "champion.pt"), then, work / "weights", work / "plan.json")
    recipe = params.train.model_copy(update={"weights": "champion", "epochs": max(epochs // 4, 1), "minutes": None})
    going_on = TrainingData.of(dataset, recipe)
    sources = class_sources(then.card, going_on.plan.card, {}, {})
    parent = Parent(work / "weights", then.card.classes, then.recipe.strides or (), sources)
    plan = at_rate(going_on.plan, rate_share(parent, going_on.plan))
    trained("From the champion", replace(going_on, plan=plan, parent=parent), work / "going-on.pt")


if __name__ == "__main__":
    main()
