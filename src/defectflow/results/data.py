"""What validation reports: the result of `check` and of `resplit`."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "info"]
"""An error stops a run. A warning is something set aside or worth a look. Info is a repair or a count."""


@dataclass(frozen=True)
class Finding:
    """One thing that a validation rule found."""

    rule: str
    severity: Severity
    file: str | None
    """Relative to the dataset's folder, or None for a finding about the whole dataset."""
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


@dataclass(frozen=True)
class DatasetSummary:
    """The counts and findings of a validated dataset."""

    images: int
    """Every readable image, those that are left out included."""
    good_images: int
    """The images in a split that show a good part."""
    boxes: int
    """On every readable image."""
    classes: dict[str, int]
    """The same boxes, by class."""
    splits: dict[str, int]
    """The images that are used, by split."""
    left_out: dict[str, int]
    """The readable images that are in no split, by the rule that left them out."""
    findings: list[Finding]
    unboxed: dict[str, int] = field(default_factory=dict)
    """The readable images that are NG by a verdict alone, by class."""


def by_rule(findings: list[Finding]) -> list[list[Finding]]:
    """Group findings by their rule, the gravest rules first."""
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((("error", "warning", "info").index(finding.severity), finding.rule), []).append(finding)
    return [groups[key] for key in sorted(groups)]
