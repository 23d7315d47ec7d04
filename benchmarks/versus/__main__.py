"""Train and time both tools, and print the tables. Each result is kept in WORK, so it can be stopped and continued."""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.versus import ours
from benchmarks.versus.cases import BRIEF_PEER, CASES, Bench
from benchmarks.versus.peer import EXPORTS, Peer, install
from defectflow.evaluation.latency import latency, sample_rows
from defectflow.results import JsonObject
from defectflow.runtime import Inspector

_FIGURES = ("map50", "map50_95", "accuracy")
_ROUNDS = 3


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def accuracy(bench: Bench, peer: Peer, seeds: int) -> None:
    """The peer's figures are those of its float ONNX export. Ours are medians over the seeds."""
    theirs = peer.trained()
    scores = peer.figures("ONNX Runtime")
    row("Tool", "Whole process", "mAP50", "mAP50-95", "Accuracy", "Not training")
    row(f"{peer.model}, {theirs['epochs']} epochs", f"{theirs['seconds']:.0f} s", *(scores[k] for k in _FIGURES), "")
    for minutes in bench.case.minutes:
        runs = [ours.trained(bench, minutes, seed) for seed in range(seeds)]
        seconds, rest = (statistics.median(run[key] for run in runs) for key in ("seconds", "not_training"))
        figures = [statistics.median(run["test"][key] for run in runs) for key in _FIGURES]
        share = f"{seconds:.0f} s, 1/{theirs['seconds'] / seconds:.1f} of the peer's"
        row(f"Defectflow, train.minutes={minutes:g}", share, *figures, f"{rest:.0f} s")


def timing(bench: Bench, peer: Peer) -> JsonObject:
    """Median and p95 in ms, from file to verdict. The tools take turns, and each figure is the median of its rounds."""
    test = bench.dataset.split("test")
    parts = [test[row] for row in sample_rows(test)]
    model = ours.trained(bench, bench.case.minutes[-1], 0)["model"]
    rounds = [
        {"Defectflow": latency(Inspector.load(model), parts), **{name: peer.latency(name, parts) for name in EXPORTS}}
        for _ in range(_ROUNDS)
    ]
    return {name: np.median([each[name] for each in rounds], 0).tolist() for name in rounds[0]}


def latencies(bench: Bench, peer: Peer) -> None:
    times = bench.kept("latency", lambda: timing(bench, peer))
    row("File to verdict", "Median", "p95")
    for tool, own in times.items():
        pairs = zip(own, times["Defectflow"], strict=True)
        row(tool, *(f"{ms:.2f} ms, {ms / ours_ms:.1f} times ours" for ms, ours_ms in pairs))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.versus", description=__doc__)
    parser.add_argument("datasets", type=Path, metavar="DATASETS", help="the folder that holds the public datasets")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", default="yolo11n.yaml", help="an architecture, for random weights, or a weights file")
    parser.add_argument("--brief-peer", action="store_true", help="hardly train the peer: only its latency counts")
    options = parser.parse_args()
    work = options.work.resolve()
    is_file = Path(options.peer).is_file()
    model = str(Path(options.peer).resolve()) if is_file else options.peer
    install(work / "peer")
    for name in options.only:
        case = replace(CASES[name], peer_budget=BRIEF_PEER) if options.brief_peer else CASES[name]
        bench = Bench(case, options.datasets.resolve() / name, work / name)
        peer = Peer(bench, work / "peer", model)
        wanted = {"model": model, **case.peer_budget}
        if bench.kept("peer model", wanted.copy) != wanted:
            raise SystemExit(f"{work} holds the results of another peer. Choose a new folder.")
        print(f"\n{name}. The peer starts from {model if is_file else 'random weights'}; we from ImageNet's.")
        accuracy(bench, peer, options.seeds)
        latencies(bench, peer)


if __name__ == "__main__":
    main()
