"""The validation rules, and the Great Expectations suites that apply them to a table.

Its import takes seconds, so it is put off until a rule is applied: by then, copies are being sought on another core.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from defectflow.results.data import Finding, Severity


@dataclass(frozen=True)
class Rule:
    """A validation rule, which expects `column` to lie from `low` to `high` or, with neither, to be empty."""

    name: str
    severity: Severity
    column: str
    message: str
    """A template over the columns of the row that breaks the rule."""
    low: float | None = None
    high: float | None = None
    file: str = "file"
    """The column that names the file."""

    def expectation(self) -> Any:
        import great_expectations as gx

        kinds: Any = gx.expectations
        if self.low is None and self.high is None:
            return kinds.ExpectColumnValuesToBeNull(column=self.column, meta={"rule": self.name})
        return kinds.ExpectColumnValuesToBeBetween(
            column=self.column, min_value=self.low, max_value=self.high, meta={"rule": self.name}
        )


@cache
def _batches() -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("dataset").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("whole")


def apply_rules(table: pd.DataFrame, rules: Sequence[Rule], findings: list[Finding]) -> pd.DataFrame:
    """Add a finding for each row that breaks a rule. Returns a column for each rule: which rows broke it."""
    broken = pd.DataFrame(False, index=table.index, columns=[rule.name for rule in rules])
    if table.empty:
        return broken
    import great_expectations as gx

    suite = gx.ExpectationSuite(name="rules", expectations=[rule.expectation() for rule in rules])
    columns = list(dict.fromkeys(rule.column for rule in rules))
    batch = _batches().get_batch(batch_parameters={"dataframe": table[columns].reset_index(drop=True)})
    complete = {"result_format": "COMPLETE", "return_unexpected_index_query": False, "partial_unexpected_count": 0}
    results = {r.expectation_config.meta["rule"]: r for r in batch.validate(suite, result_format=complete).results}
    for position, rule in enumerate(rules):
        result = results[rule.name]
        if "unexpected_index_list" not in result.result:  # a rule that could not run must not pass
            raise RuntimeError(f"The rule {rule.name} could not be checked: {result.exception_info}")
        rows = result.result["unexpected_index_list"]
        broken.iloc[rows, position] = True
        for row in table.iloc[rows].to_dict("records"):
            findings.append(Finding(rule.name, rule.severity, row.get(rule.file), rule.message.format_map(row)))
    return broken
