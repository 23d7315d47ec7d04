"""The gate's table in Markdown, for Prefect's pages."""

import re

from defectflow.results.run import RunResult

_RESULTS = {True: "passed", False: "**failed**", None: "not measurable"}


def markdown(result: RunResult) -> str:
    """Write a run's outcome, its reasons and its checks, with a link to the report."""
    version = f", as version {result.version}" if result.version else ""
    report = f"[The report]({result.report_url})" if result.report_url else f"The report: {_text(result.report)}"
    rows = (f"| {_text(check.title)} | {_RESULTS[check.passed]} | {_text(check.message)} |" for check in result.checks)
    table = "\n".join(["| Check | Result | Why |", "|---|---|---|", *rows])
    remedy = [f"**Likeliest remedy:** {_text(first.message)}" for first in result.remedies[:1]]
    title = f"# {result.outcome.capitalize()}{version}"
    return "\n\n".join([title, *map(_text, result.reasons), *remedy, table, report])


def _text(value: str) -> str:
    """A class name must not become a link, a picture or a new cell."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(value.split()))
