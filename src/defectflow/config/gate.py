"""The settings under `gate`."""

from typing import Annotated

from pydantic import Discriminator, Tag

from defectflow.config.fields import Count, Positive, Section, Share, setting

MAX_MISS_RATE = 0.5
_MissRates = Annotated[
    Annotated[Share, Tag("all")] | Annotated[dict[str, Share], Tag("by class")],
    Discriminator(lambda value: "by class" if isinstance(value, dict) else "all"),
]


class GateParams(Section):
    min_map50: Share = setting(0.5, "floor on the test mAP50")
    min_accuracy: Share = setting(0.85, "floor on the share of test images judged right")
    max_escape_rate: Share = setting(0.10, "cap on defective parts called OK; a placeholder for your plant's")
    max_overkill_rate: Share = setting(0.10, "cap on good parts not called OK; a placeholder too")
    max_miss_rate: _MissRates = setting(
        MAX_MISS_RATE, "cap on each class's parts where it is not found; or {class: cap}"
    )
    cap_bounds: bool = setting(False, "hold each rate's 95% bound, not the rate, to its cap")
    escape_cost: Positive = setting(1.0, "the weight of the escape rate against the overkill rate")
    margin: Share = setting(0.02, "how far behind the champion a candidate may possibly be")
    min_defective_parts: Count = setting(10, "with fewer in the test, the outcome is inconclusive")
    max_robustness_drop: Share | None = setting(None, "cap on how much worse any figure is on disturbed images")
    max_latency_ms: Positive | None = setting(None, "cap on the p95 time from file to verdict, on this machine")
