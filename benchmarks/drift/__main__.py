"""Usage: python -m benchmarks.drift lines FOLDER PROJECT...   simulates lines from each project's test split
       python -m benchmarks.drift timing FOLDER               times `monitor` on a million rows, after `lines`

FOLDER keeps each project's measurements, so that its images are judged once. Give two projects or more: each is the
others' wrong product. PROJECT=MODEL_FOLDER takes that model in place of the champion.
"""

import argparse
import json
import pickle
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.camera_failures import open_case
from benchmarks.drift.lines import Line, Simulator
from benchmarks.drift.measuring import CHANGES, Measured, measure, without_reference
from defectflow.recording.database import DATABASE_FILE
from defectflow.recording.entries import Origin
from defectflow.recording.writer import Writer

_STEADY = {"training's mix": Line(1), "a tenth, runs of 5": Line(run=5), "a tenth, runs of 30": Line(run=30)}
_BEFORE = 1000  # steady parts
_WRITTEN = 15_625  # rows, which are doubled up to a million
_DOUBLINGS = 6


def lines(folder: Path, projects: list[str], months: int, trials: int, seed: int) -> None:
    """Print, for each project, the months with a false alarm, and the share of changes that are named rightly."""
    folder.mkdir(exist_ok=True)
    case = cache(open_case)
    for project in projects:
        stored = folder / f"{Path(project.partition('=')[0]).resolve().name}.pickle"
        if not stored.exists():
            others = [case(other) for other in projects if other != project]
            stored.write_bytes(pickle.dumps(measure(case(project), others, seed)))
        measured: Measured = pickle.loads(stored.read_bytes())
        new = Simulator(measured, seed)
        old = Simulator(without_reference(measured), seed)
        alarms = {name: sum(new.alarms_in_a_month(line) for _ in range(months)) for name, line in _STEADY.items()}
        figures = {
            f"of {months} months with an alarm": alarms,
            "after a steady start": _named(new, measured, Line(), _BEFORE, trials),
            "from the first part": _named(new, measured, Line(), 0, trials),
            "in runs of 5": _named(new, measured, Line(run=5), _BEFORE, trials),
            "without a reference": _named(old, measured, Line(), _BEFORE, trials),
        }
        print(json.dumps({stored.stem: figures}), flush=True)


def _named(simulator: Simulator, measured: Measured, line: Line, before: int, trials: int) -> dict[str, int]:
    """Return the percentage of trials in which each change is named rightly. The other products take turns."""
    others = list(measured.others)
    tried = {name: [name] * trials for name in CHANGES} | {"product": others * -(-trials // len(others))}
    return {
        name: round(100 * float(np.mean([simulator.names_rightly(each, line, before) for each in changes])))
        for name, changes in tried.items()
    }


def timing(folder: Path, seed: int) -> None:
    """Time the whole command on a record in which the lamp keeps failing at one of two stations."""
    measured: Measured = pickle.loads(min(folder.glob("*.pickle")).read_bytes())
    images = np.random.default_rng(seed).integers(len(measured.steady), size=_WRITTEN).tolist()
    entries = []
    for row, image in enumerate(images):
        entry = measured.changed["lamp"][image] if row % 2 and row > 0.8 * _WRITTEN else measured.steady[image][0]
        entries.append(replace(entry, origin=Origin(f"{row}.png", station="AB"[row % 2], time=1.8e9 + row)))
    with tempfile.TemporaryDirectory(dir=folder) as record:
        with closing(Writer(Path(record), 10**10)) as writer:
            writer.write(entries)
        _double(Path(record))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "defectflow", "monitor", record], check=False)
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{_WRITTEN << _DOUBLINGS:,} rows: {seconds:.1f} s, {cpu:.1f} CPU s, {usage.ru_maxrss / 1000:.0f} MB")


def _double(record: Path) -> None:
    """Repeat the rows within SQLite, which is far quicker than writing them."""
    copies = (
        "INSERT INTO parts (number, time, name, station, model, verdict, milliseconds) "
        "SELECT number + :rows, time + :rows, name, station, model, verdict, milliseconds FROM parts",
        "INSERT INTO readings SELECT number + :rows, width, height, top_score, novelty, look FROM readings",
    )
    with closing(sqlite3.connect(record / DATABASE_FILE)) as connection, connection:
        for doubling in range(_DOUBLINGS):
            for copy in copies:
                connection.execute(copy, {"rows": _WRITTEN << doubling})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=("lines", "timing"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("projects", nargs="*")
    parser.add_argument("--months", type=int, default=10)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.job == "lines":
        lines(given.folder, given.projects, given.months, given.trials, given.seed)
    else:
        timing(given.folder, given.seed)
