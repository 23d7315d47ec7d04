"""The floors and caps that a model must meet by itself."""

import math
from dataclasses import dataclass
from typing import Self

from defectflow.config.gate import GateParams
from defectflow.evaluation.bootstrap import Estimate
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.rates import Rate

_ROUNDING = 1e-9  # so that 17 right of 20 meets a floor of 0.85


@dataclass(frozen=True)
class Check:
    name: str
    title: str
    passed: bool | None
    """None if it could not be measured, or did not bear on the decision."""
    message: str
    value: float | None = None
    limit: float | None = None
    bound: float | None = None
    """One-sided at 95%, on the unfavourable side."""

    @classmethod
    def against(
        cls,
        name: str,
        title: str,
        value: float,
        setting: str,
        params: GateParams,
        style: str,
        bound: float | None = None,
        note: str = "",
    ) -> Self:
        """A figure against the floor (`min_`) or cap (`max_`) that `setting` holds."""
        limit, is_floor = getattr(params, setting), setting.startswith("min_")
        on_bound = params.cap_bounds and name.endswith("_rate") and bound is not None
        judged = bound if on_bound and bound is not None else value
        shortfall = limit - judged if is_floor else judged - limit
        passed = shortfall <= _ROUNDING
        message = f"{title} is {value:{style}}"
        if bound is not None:
            message += f" (at {'least' if is_floor else 'most'} {bound:{style}}, with 95% confidence)"
        message += "; that bound" if on_bound else ", which"
        relation = "meets" if passed else f"is {shortfall:{style}} {'below' if is_floor else 'above'}"
        return cls(
            name, title, passed, f"{message} {relation} gate.{setting} of {limit:{style}}.{note}", value, limit, bound
        )


def floors_and_caps(metrics: Metrics, params: GateParams, map50: Estimate | None = None) -> list[Check]:
    """Rule 1. `map50` supplies the bound of mAP50."""
    evidence = metrics.evidence
    if metrics.failures:
        message = f"The model gave no verdict on {metrics.failures} test images, so its metrics are not numbers."
        return [Check("verdicts", "Verdicts", False, message, metrics.failures, 0)]
    if not (metrics.escapes and metrics.mistakes) or metrics.map50 is None:
        message = (
            "The test split has no defective part with a box that counts, so nothing shows that defects are found."
        )
        return [Check("defective_parts", "Defective test parts", False, message, 0, params.min_defective_parts)]

    lowest = None if map50 is None or math.isinf(map50.lower) else max(map50.lower, 0)
    mistakes = metrics.mistakes
    checks = [
        Check.against("map50", "mAP50", metrics.map50, "min_map50", params, ".3f", lowest),
        Check.against(
            "accuracy",
            "Accuracy",
            1 - mistakes.cautious,
            "min_accuracy",
            params,
            ".1%",
            1 - mistakes.bound,
            _counted(mistakes, "test"),
        ),
        _cap("escape_rate", "The escape rate", "defective", metrics.escapes, params),
        _cap("overkill_rate", "The overkill rate", "good", metrics.overkill, params),
    ]
    optional = (
        ("robustness_drop", "The worst fall on disturbed images", evidence.robustness_drop, ".3f"),
        ("latency_ms", "The p95 latency in ms", evidence.latency_ms, ".1f"),
    )
    for name, title, value, style in optional:
        if getattr(params, f"max_{name}") is not None:
            checks.append(
                Check.against(name, title, math.nan if value is None else value, f"max_{name}", params, style)
            )
    return checks


def _cap(name: str, title: str, kind: str, rate: Rate | None, params: GateParams) -> Check:
    cap = getattr(params, f"max_{name}")
    if rate is None:
        # Whoever asks for proof of a cap has none without parts.
        passed = False if params.cap_bounds and cap < 1 else None
        return Check(name, title, passed, f"{title} is not measurable: the test split has no {kind} part.", None, cap)
    needed = rate.parts_to_prove(cap)
    proof = f"{needed:,} {kind} parts would prove the cap" if needed else "no number of parts would prove the cap"
    note = f"{_counted(rate, kind)} At this rate, {proof}."
    return Check.against(name, title, rate.cautious, f"max_{name}", params, ".1%", rate.bound, note)


def _counted(rate: Rate, kind: str) -> str:
    groups = f", which show {rate.groups} distinct parts" if rate.groups < rate.images else ""
    return f" It was wrong on {rate.errors} of {rate.images} {kind} images{groups}."
