"""The floors and caps that a model must meet by itself."""

import math
from dataclasses import dataclass, replace

from defectflow.config.gate import MAX_MISS_RATE, GateParams
from defectflow.data.formats.entry import fold
from defectflow.evaluation.bootstrap import estimate_map
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.rates import CONFIDENCE, Rate, lower_bound
from defectflow.results.gate import Check, Shortage

MIN_GROUPS = 10
"""Behind the escape or the overkill rate, for its cap to be measured."""
MIN_CLASS_GROUPS = 5
_TIMING_NOISE = 1.2  # a latency may differ by this factor from one measurement to the next
_ROUNDING = 1e-9  # so that 17 right of 20 meets a floor of 0.85


@dataclass(frozen=True)
class _Limit:
    """A floor (`min_`) or a cap (`max_`) on one figure."""

    name: str
    title: str
    setting: str
    limit: float
    style: str = ".1%"
    section: str = "gate"

    @property
    def is_floor(self) -> bool:
        return self.setting.startswith("min_")

    def shortfall(self, value: float) -> float:
        return self.limit - value if self.is_floor else value - self.limit

    def is_met(self, value: float) -> bool:
        return self.shortfall(value) <= _ROUNDING

    def check(self, value: float, bound: float | None = None, on_bound: bool = False) -> Check:
        judged = bound if on_bound and bound is not None else value
        message = f"{self.title} is {value:{self.style}}"
        if bound is not None:
            message += f" (at {'least' if self.is_floor else 'most'} {bound:{self.style}}, with 95% confidence)"
        message += "; that bound" if on_bound else ", which"
        side = "below" if self.is_floor else "above"
        by = format(self.shortfall(judged), self.style).replace("%", " points")
        relation = "meets" if self.is_met(judged) else f"is {by} {side}"
        message += f" {relation} {self.section}.{self.setting} of {self.limit:{self.style}}."
        return Check(self.name, self.title, self.is_met(judged), message, value, self.limit, bound)

    def check_rate(self, rate: Rate, images: str, on_bound: bool = False, did: str = "was wrong on") -> list[Check]:
        """Check a rate by image and, if that is worse, with each group counted once. A floor is on 1 - rate."""

        def figure(share: float) -> float:
            return 1 - share if self.is_floor else share

        check = self.check(figure(rate.value), figure(rate.bound), on_bound)
        groups = f", which show {rate.groups} distinct parts" if rate.groups < rate.images else ""
        message = f"{check.message} It {did} {rate.errors} of {rate.images} {images}{groups}."
        checks = [replace(check, message=message)]
        if check.passed and not self.is_met(figure(rate.by_group)):
            title = f"{self.title}, with the images of one part counted once,"
            checks.append(replace(self, name=f"{self.name}_by_group", title=title).check(figure(rate.by_group)))
        return checks


def miss_cap(params: GateParams, name: str) -> float:
    """Return the cap that `gate.max_miss_rate` puts on a class."""
    caps = params.max_miss_rate
    if isinstance(caps, dict):
        return {fold(key): cap for key, cap in caps.items()}.get(fold(name), MAX_MISS_RATE)
    return caps


def floors_and_caps(metrics: Metrics, params: GateParams) -> list[Check]:
    """Check every floor and cap."""
    if metrics.failures:
        message = f"The model gave no verdict on {metrics.failures} test images, so its metrics are not numbers."
        return [Check("verdicts", "Verdicts", False, message, metrics.failures, 0)]
    escapes = _Limit("escape_rate", "The escape rate", "max_escape_rate", params.max_escape_rate)
    overkill = _Limit("overkill_rate", "The overkill rate", "max_overkill_rate", params.max_overkill_rate)
    on_good_parts = _verdict_cap(overkill, "good", metrics.overkill, params.cap_bounds)
    if not metrics.escapes:
        unmeasured = _without_defects(metrics, params)
        if unmeasured.passed is False:
            return [unmeasured]
        return [unmeasured, *on_good_parts, *_review_cap(metrics), *_optional_caps(metrics, params)]

    accuracy = _Limit("accuracy", "Accuracy", "min_accuracy", params.min_accuracy)
    return [
        *_map_floor(metrics, params),
        *(accuracy.check_rate(metrics.mistakes, "test images") if metrics.mistakes else []),
        *_verdict_cap(escapes, "defective", metrics.escapes, params.cap_bounds),
        *on_good_parts,
        *_review_cap(metrics),
        *(check for name, misses in metrics.misses.items() for check in _class_cap(name, misses, params)),
        *_optional_caps(metrics, params),
    ]


def clear_failures(metrics: Metrics, params: GateParams, confidence: float) -> list[Check]:
    """Return the floors and caps that a model fails beyond what chance can explain."""
    rates = {"escape_rate": metrics.escapes, "overkill_rate": metrics.overkill, "review_rate": metrics.review}
    rates |= {f"miss_rate {name}": misses for name, misses in metrics.misses.items()}
    map50 = estimate_map(metrics.evidence)
    fewest = min((rate.groups for rate in (metrics.escapes, metrics.overkill) if rate), default=1)

    def is_clear(check: Check) -> bool:
        """Whether it fails even at the favourable bound. A check that is not known here never does."""
        name = check.name.removesuffix("_by_group")
        value = check.value or 0
        limit = check.limit or 0
        if rate := rates.get(name):
            return rate.at_least(confidence) > limit
        if name == "accuracy" and metrics.mistakes:
            return 1 - metrics.mistakes.at_least(confidence) < limit
        if name == "map50" and map50:
            return map50.upper(confidence) < limit
        if name == "robustness_drop":
            return lower_bound(value, fewest, confidence) > limit
        if name == "latency_ms":
            return value > _TIMING_NOISE * limit
        return name == "verdicts"

    return [check for check in floors_and_caps(metrics, params) if check.passed is False and is_clear(check)]


def _without_defects(metrics: Metrics, params: GateParams) -> Check:
    """A detector's data has defects, so its test must have some. A new line may have none yet."""
    needed = params.min_defective_parts
    title = "Defective test parts"
    if metrics.evidence.card.finds_classes:
        message = "The test has no defective part that counts, so nothing shows that defects are found."
        return Check("defective_parts", title, False, message, 0, needed)
    message = (
        "The test has no defective part, so escapes cannot be measured and nothing shows that defects are found. "
        f"A person may approve the model, or {needed} defective parts in the test would settle it."
    )
    return Check("defective_parts", title, None, message, 0, needed, None, Shortage(0, needed))


def _map_floor(metrics: Metrics, params: GateParams) -> list[Check]:
    """A class that the rules leave too few parts of is unproven, so its AP does not fail the model."""
    evidence = metrics.evidence
    floor = _Limit("map50", "mAP50", "min_map50", params.min_map50, ".3f")
    map50 = estimate_map(evidence)
    thinned = evidence.thinned.intersection(metrics.labelled)
    scarce = {name for name in thinned if evidence.groups(metrics.labelled[name].truths > 0) < MIN_CLASS_GROUPS}
    others = {name: matches for name, matches in metrics.labelled.items() if name not in scarce}
    if map50 and scarce and others and not floor.is_met(map50.value):
        map50 = estimate_map(replace(evidence, matches=others))
        floor = replace(floor, title=f"mAP50 without {', '.join(sorted(scarce))}, of which the rules leave too few,")
    return [floor.check(map50.value, map50.lower(CONFIDENCE))] if map50 else []


def _review_cap(metrics: Metrics) -> list[Check]:
    share = metrics.evidence.rules.review_share
    cap = _Limit("review_rate", "The share of parts for review", "review_share", share, section="rules")
    return cap.check_rate(metrics.review, "test images", did="asked a person about") if metrics.review else []


def _verdict_cap(cap: _Limit, kind: str, rate: Rate | None, on_bound: bool) -> list[Check]:
    if rate is None or rate.groups < MIN_GROUPS:
        groups = rate.groups if rate else 0
        value = rate.value if rate else None
        message = f"{cap.title} is not measurable: the test shows {_parts(groups, kind)}, and a cap needs {MIN_GROUPS}."
        if cap.limit >= 1:
            message += f" gate.{cap.setting} of 1 waives it."
            return [Check(cap.name, cap.title, True, message, value, cap.limit)]
        message += f" {MIN_GROUPS - groups} more {kind} parts in the test would settle it."
        message += f" To go without that cap, set gate.{cap.setting} to 1."
        return [Check(cap.name, cap.title, None, message, value, cap.limit, None, Shortage(groups, MIN_GROUPS))]
    check, *others = cap.check_rate(rate, f"{kind} images", on_bound)
    if rate.bound > cap.limit and cap.is_met(rate.cautious):
        needed = rate.parts_to_prove(cap.limit)
        proof = f"{needed:,} {kind} parts" if needed else "no number of parts"
        check = replace(check, message=f"{check.message} At this rate, {proof} would prove the cap.")
    return [check, *others]


def _class_cap(name: str, misses: Rate | None, params: GateParams) -> list[Check]:
    cap = _Limit(f"miss_rate {name}", f"The miss rate of {name}", "max_miss_rate", miss_cap(params, name))
    if misses and misses.groups >= MIN_CLASS_GROUPS:
        return cap.check_rate(misses, "images of that class")
    groups = misses.groups if misses else 0
    found = misses.images - misses.errors if misses else 0
    passed = True if found or cap.limit >= 1 else None
    message = f"The class {name} is unproven: the test shows {_parts(groups, 'such')}"
    message += f", and it was found on {found} of {misses.images} images." if misses else "."
    if not passed:
        message += f" {MIN_CLASS_GROUPS - groups} more in the test would settle it."
        message += " To go without that, give the class a cap of 1 in gate.max_miss_rate."
    short = Shortage(groups, MIN_CLASS_GROUPS)
    return [Check(cap.name, cap.title, passed, message, misses.value if misses else None, cap.limit, None, short)]


def _optional_caps(metrics: Metrics, params: GateParams) -> list[Check]:
    evidence = metrics.evidence
    figures = (
        ("robustness_drop", "The worst change on disturbed images", evidence.robustness_drop, ".3f"),
        ("latency_ms", "The p95 latency in ms", evidence.latency_ms, ".1f"),
    )
    checks = []
    for name, title, value, style in figures:
        limit = getattr(params, f"max_{name}")
        if limit is not None:
            checks.append(_Limit(name, title, f"max_{name}", limit, style).check(math.nan if value is None else value))
    return checks


def _parts(count: int, kind: str) -> str:
    return {0: f"no {kind} part", 1: f"only 1 {kind} part"}.get(count, f"only {count} {kind} parts")
