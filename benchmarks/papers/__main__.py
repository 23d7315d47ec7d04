"""Run the papers' tables, and say of each claimed gain whether it appeared, did not, or could not be told.

Usage: python -m benchmarks.papers DATASETS WORK_FOLDER [TABLE...] [--seeds N] [--set SECTION.KEY=VALUE]...

The same command goes on where it was interrupted, and prints finished tables again without training.
"""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from benchmarks.papers.claims import Claim
from benchmarks.papers.tables import QUICK_OPTIMISER, SPOT_WELDS, TABLES, Table
from defectflow.files import write_atomically
from defectflow.project import digest
from defectflow.report.ablation import gain_cell, lines, title_of
from defectflow.results import from_json
from defectflow.results.research import AblationResult, AblationRow


def ablation(table: Table, datasets: Path, project: Path, seeds: int, changes: Sequence[str]) -> AblationResult:
    """Run a table in a project of its own, unless its result with these settings is there already."""
    if not (project / "data.dvc").exists():
        data = project / "data" if (project / "data").exists() else datasets / table.dataset
        is_generated = table.dataset == SPOT_WELDS and not data.exists()
        defectflow(project.parent, "init", project, *(["--sample", SPOT_WELDS] if is_generated else ["--data", data]))
    arguments = [*table.entries, "--seeds", str(seeds), *overrides(*QUICK_OPTIMISER, *table.settings, *changes)]
    kept = project / f"result-{digest(arguments)}.json"
    if not kept.exists():
        write_atomically(kept, defectflow(project, "ablate", "--json", *arguments))
    return from_json(AblationResult, json.loads(kept.read_bytes()))


def show(name: str, table: Table, rows: Sequence[AblationRow]) -> None:
    """Print a table's figures, and then its claims, as Markdown."""
    print(f"\n**{name}**, on {table.dataset}, with {rows[0].seeds} seeds.")
    _print_table(["Validation", *(f"`{row.recipe}`" for row in rows)], lines(rows))
    for row in rows:
        print(f"- `{row.recipe}` started from {row.start}.")
    base = rows[0].figures["map50"].mean or 0
    is_useful = base >= table.useful_map50
    if not is_useful:
        print(f"\nThe base reached an mAP50 of {base:.3f}, and {table.useful_map50} is needed. Raise train.epochs.")
    by_entry = {row.recipe: row for row in rows}
    findings = [_claim_line(claim, by_entry[claim.entry], is_useful) for claim in table.claims]
    _print_table(["Entry", "Over", "Figure", "Claimed", "Measured, with its 95% interval", "The gain"], findings)


def _claim_line(claim: Claim, row: AblationRow, is_useful: bool) -> list[str]:
    gain = row.gains[claim.over][claim.figure]
    claimed = f"{claim.size:+.3f}" if claim.size else "a gain"
    finding = claim.finding(gain) if is_useful else "could not be told"
    return [f"`{claim.entry}`", f"`{claim.over}`", title_of(claim.figure), claimed, gain_cell(gain), finding]


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TABLES)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], dest="changes", help="for every entry")
    given = parser.parse_args()
    if unknown := set(given.tables) - TABLES.keys():
        parser.error(f"there is no table {min(unknown)}: choose from {', '.join(TABLES)}")
    if given.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    given.work.mkdir(parents=True, exist_ok=True)
    for name in given.tables or TABLES:
        result = ablation(
            TABLES[name], given.datasets.resolve(), given.work.resolve() / name, given.seeds, given.changes
        )
        show(name, TABLES[name], result.rows)


if __name__ == "__main__":
    main()
