"""What validation reports."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]
"""An error stops a run. A warning is something set aside or worth a look. Info is a repair or a count."""


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    file: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


def by_rule(findings: list[Finding]) -> list[list[Finding]]:
    """The findings of each rule together, the gravest rules first."""
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((("error", "warning", "info").index(finding.severity), finding.rule), []).append(finding)
    return [groups[key] for key in sorted(groups)]
