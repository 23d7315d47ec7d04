"""A run's result in words."""

from collections.abc import Sequence
from pathlib import Path

from defectflow.cli.output import figures, print_table, say, telling_figures
from defectflow.results import to_json
from defectflow.results.gate import SHADOW_ADVICE
from defectflow.results.run import Remedy, RunResult

OUTCOME_COLOURS = {"promoted": "green", "rejected": "red", "inconclusive": "yellow"}
_FILES_SHOWN = 5


def print_result(result: RunResult) -> None:
    """Print a run's figures, what became of its candidate, and what to do next."""
    outcome = result.standing_outcome
    is_champions_twin = outcome == "promoted" and result.version == result.compared_with
    if result.outcome == "unchanged" and not is_champions_twin:
        say("unchanged: data, settings and code are as in the last run (--force trains again). Its result was:")
    search = result.search
    if search and search.best:
        say(f"Trial {search.best.number} of {len(search.trials)} won the search: {search.report}")
    test = to_json(result.test)
    shown = figures(test, telling_figures([test]))
    print_table(["Test images", *shown], [[result.test.images, *shown.values()]])
    if result.training:
        say(result.training.message)
    say(f"A part is NG from a score of {result.threshold:.3f}. {result.threshold_note}\n")
    title, advice = _title_and_advice(result, outcome, is_champions_twin)
    say(f"{'unchanged' if is_champions_twin else outcome}: {title}.", OUTCOME_COLOURS[outcome])
    for reason in result.reasons:
        say(f"  {reason}")
    _print_remedies(result.remedies)
    report = Path(result.report)
    say(f"Report: {report.relative_to(Path.cwd()) if report.is_relative_to(Path.cwd()) else report}")
    say(f"Next: {advice}")


def _print_remedies(remedies: Sequence[Remedy]) -> None:
    for rank, remedy in enumerate(remedies):
        say(f"{'Also' if rank else 'Likeliest remedy'}: {remedy.message}")
        for file in remedy.files[:_FILES_SHOWN]:
            say(f"  data/{file}")
        if remedy.files[_FILES_SHOWN:]:
            say("  The report lists more.")


def _title_and_advice(result: RunResult, outcome: str, is_champions_twin: bool) -> tuple[str, str]:
    """Say what became of the version, and what has become of it since."""
    version = result.version
    champion = result.champion
    if outcome == "rejected":
        first = "try the likeliest remedy" if result.remedies else "see the report's escapes and false alarms"
        advice = f"{first}, and look the reason up in docs/rejections.md"
        return "no version was registered", advice
    if version == champion:
        if outcome == "inconclusive":
            return f"version {version} was challenger, and has been made champion since", "defectflow pull DIR"
        return f"version {version} {'stays' if is_champions_twin else 'became'} champion", "defectflow pull DIR"
    if outcome == "promoted":
        now = f"version {champion} is champion" if champion else "there is no champion"
        return f"version {version} was replaced after that run, and {now} now", "defectflow models shows who and why"
    approval = f"defectflow approve {version} --reason ..."
    title = f"version {version} became challenger"
    if SHADOW_ADVICE in result.reasons:
        return title, f"defectflow shadow SOURCE, with a record or a folder of the line's images; or {approval}"
    if result.more_test_images:
        return title, f"add labelled images to data/, or {approval}"
    return title, f"see the reasons above; to ship it on your own authority, {approval}"
