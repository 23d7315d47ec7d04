"""How soon the pruned search reaches the best validation mAP50 of unpruned random search, over the default space.

Usage: python -m benchmarks.search_efficiency DATASET WORK SEED...
"""

import itertools
import json
import math
import statistics
import sys
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from defectflow.files import write_atomically
from defectflow.results import JsonObject

SHORT_TRIALS = ("train.input_size=64", "train.batch_size=32", "train.epochs=6", "search.share=1")
RANDOM = ("search.sampler=random", "search.pruning=false", "search.trials=10")
PRUNED = ("search.trials=16",)


def trials(dataset: Path, folder: Path, *settings: str) -> list[JsonObject]:
    kept = folder / "result.json"
    if not kept.exists():
        if not (folder / "data.dvc").exists():
            defectflow(Path(), "init", folder, "--data", dataset)
        write_atomically(kept, defectflow(folder, "search", "--json", *overrides(*SHORT_TRIALS, *settings)))
    return [trial for trial in json.loads(kept.read_bytes())["trials"] if trial["state"] != "failed"]


def main() -> None:
    dataset, work = (Path(argument).resolve() for argument in sys.argv[1:3])
    print("| Seed | Defaults | Random: best, seconds | Pruned: best, seconds | Reaches random's best after | Share |")
    shares = []
    for seed in sys.argv[3:]:
        random = trials(dataset, work / f"random-{seed}", f"train.seed={seed}", *RANDOM)
        pruned = trials(dataset, work / f"pruned-{seed}", f"train.seed={seed}", *PRUNED)
        target = max(trial["value"] for trial in random)
        spent = sum(trial["seconds"] for trial in random)
        ends = list(itertools.accumulate(trial["seconds"] for trial in pruned))
        complete = [(end, t["value"]) for end, t in zip(ends, pruned, strict=True) if t["state"] == "complete"]
        reached = next((end for end, value in complete if value >= target), math.inf)
        shares.append(reached / spent)
        best = max(value for _, value in complete)
        print(
            f"| {seed} | {pruned[0]['value']:.3f} | {target:.3f}, {spent:.0f} | {best:.3f}, {ends[-1]:.0f} "
            f"| {reached:.0f} s | {shares[-1]:.2f} |"
        )
    print(f"The median share is {statistics.median(shares):.2f}.")


if __name__ == "__main__":
    main()
