"""The gate's table in Markdown, for Prefect's pages."""

import re
from collections.abc import Mapping
from typing import Any

_RESULTS = {True: "passed", False: "**failed**", None: "not measurable"}


def markdown(result: Mapping[str, Any]) -> str:
    version = f", as version {result['version']}" if result["version"] else ""
    report = f"[The report]({url})" if (url := result["report_url"]) else f"The report: {_text(result['report'])}"
    rows = (f"| {_text(c['title'])} | {_RESULTS[c['passed']]} | {_text(c['message'])} |" for c in result["checks"])
    table = "\n".join(["| Check | Result | Why |", "|---|---|---|", *rows])
    return "\n\n".join([f"# {result['outcome'].capitalize()}{version}", *map(_text, result["reasons"]), table, report])


def _text(value: str) -> str:
    """A class name must not become a link, a picture or a new cell."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(value.split()))
