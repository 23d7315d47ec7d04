"""Run each case and the peer, and print the tables. Each result is kept in WORK, so it can be stopped and continued."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.commands import defectflow, run
from benchmarks.day_one import peer
from benchmarks.day_one.cases import CASES, photos
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.evaluation.latency import latency
from defectflow.files import remove, write_atomically
from defectflow.project import Project
from defectflow.results import JsonObject
from defectflow.runtime import Inspector
from defectflow.runtime.card import NETWORK_FILE
from defectflow.stores.connection import connect
from defectflow.stores.tracking import MODEL_FOLDER

_WITH_PEER = ("bottle", "castings-150")
_TIMED_IMAGES = 40
_ROUNDS = 3
_FIGURES = ("auroc", "accuracy", "escape_rate", "overkill_rate")


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def kept(path: Path, measure: Callable[[], JsonObject]) -> JsonObject:
    """Measure once, so that an interrupted benchmark goes on where it was."""
    if not path.exists():
        write_atomically(path, json.dumps(measure(), indent=2))
    result: JsonObject = json.loads(path.read_bytes())
    return result


def ours(source: Path, folder: Path) -> JsonObject:
    """Make a project and time one `run`, with default settings but for a limit of five minutes."""
    remove(folder)
    defectflow(Path(), "init", folder, "--data", source)
    start = time.monotonic()
    result = run(folder, "train.minutes=5")
    seconds = time.monotonic() - start
    client = connect(Project.open(folder))
    files = {
        name: client.download_artifacts(result["run_id"], name, str(folder)) for name in (MODEL_FOLDER, "dataset.json")
    }
    return {"result": result, "seconds": seconds, **files}


def our_milliseconds(model: Path, test: list[Example], threads: int) -> float:
    """Return the median time from file to verdict."""
    return latency(Inspector.load(model, threads), test[:_TIMED_IMAGES])[0]


def beside_peer(options: argparse.Namespace, source: Path, work: Path, model: Path, test: list[Example]) -> None:
    """Fit the peer on all the good parts of `train`, and score and time each of its exports in turn with ours."""
    peer.install(options.work / "peer")
    ask = partial(peer.ask, options.work / "peer", work)
    files = [example.path for example in test]
    for ratio in options.coresets:
        stem = f"peer-{ratio}-random" if options.random_bank else f"peer-{ratio}"
        fit = partial(ask, "fit", good=source / "train/good", ratio=ratio, at_random=options.random_bank)
        fitted = kept(work / f"{stem}.json", partial(fit, folder=work / stem))
        for kind, path in fitted["exports"].items():
            judge = partial(ask, "judge", path=path, threads=options.threads)
            rounds = [
                (
                    statistics.median(judge(files=files[:_TIMED_IMAGES])["seconds"]) * 1000,
                    our_milliseconds(model, test, options.threads),
                )
                for _ in range(options.rounds)
            ]
            theirs, own = map(statistics.median, zip(*rounds, strict=True))
            times = (f"{theirs:.1f} ms", f"ours {own:.1f} ms, 1/{theirs / own:.1f}")
            if options.random_bank:
                row(f"PatchCore, {ratio:.0%} of the patches at random, {kind}", *times)
            else:
                scores = kept(work / f"{stem}-{kind}.json", partial(judge, files=files))["scores"]
                name = f"PatchCore, {ratio:.0%} coreset, {kind}; fitted in {fitted['seconds']:.0f} s"
                row(name, auroc(scores, test), *times)


def auroc(scores: list[float], test: list[Example]) -> float:
    """Return the chance that a defective image scores over a good one."""
    good = [score for score, example in zip(scores, test, strict=True) if not example.is_defective(())]
    defective = [score for score, example in zip(scores, test, strict=True) if example.is_defective(())]
    return statistics.fmean((high > low) + (high == low) / 2 for high in defective for low in good)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.day_one", description=__doc__)
    parser.add_argument("datasets", type=lambda text: Path(text).resolve(), metavar="DATASETS")
    parser.add_argument("work", type=lambda text: Path(text).resolve(), metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--coresets", nargs="*", type=float, default=[0.1, 0.01], help="the peer's; none leaves it out")
    parser.add_argument("--random-bank", action="store_true", help="only time the peer, without its slow coreset")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for each image that is timed")
    parser.add_argument("--rounds", type=int, default=_ROUNDS, help="of timing")
    options = parser.parse_args()
    row("Case", "Kind", "Outcome", "AUROC", "Accuracy", "Escapes", "Overkill", "Whole run", "File to verdict", "Size")
    for name in options.only:
        work = options.work / name
        work.mkdir(parents=True, exist_ok=True)
        source = photos(name, options.datasets, work)
        done = kept(work / "ours.json", partial(ours, source, work / "project"))
        result = done["result"]
        model = Path(done[MODEL_FOLDER])
        test = Dataset.load(Path(done["dataset.json"]), source).split("test")
        row(
            name,
            result["kind"],
            result["outcome"],
            *(result["test"][key] for key in _FIGURES),
            f"{done['seconds']:.0f} s",
            f"{our_milliseconds(model, test, options.threads):.1f} ms",
            f"{(model / NETWORK_FILE).stat().st_size / 1e6:.2f} MB",
        )
        if name in _WITH_PEER and options.coresets:
            beside_peer(options, source, work, model, test)


if __name__ == "__main__":
    main()
