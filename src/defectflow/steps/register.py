"""The step that carries the gate's decision out in the registry."""

from dataclasses import replace

from defectflow.config.loading import flatten
from defectflow.config.schema import Params
from defectflow.project import code_version
from defectflow.results import JsonObject, to_json
from defectflow.results.gate import SHADOW_ADVICE
from defectflow.results.models import VersionFacts
from defectflow.runtime import Card
from defectflow.steps import share
from defectflow.steps.ancestry import Ancestry
from defectflow.steps.gate import GateResult
from defectflow.steps.job import Job
from defectflow.stores.registry import Registration, Registry

_BY_CLASS = ("ap50", "miss_rate")
"""The figures that may be too long for a tag."""


def register(job: Job, card: Card, gated: GateResult, champion: int | None) -> Registration:
    """Register the candidate, unless it is rejected or registered already. Returns the final decision and version."""
    decision = gated.decision
    facts = VersionFacts(
        dataset=job.dataset_hash,
        code=code_version(),
        settings=flatten(job.project.params),
        judged_by=judging_settings(job.project.params),
        test={key: value for key, value in to_json(gated.figures).items() if key not in _BY_CLASS},
        fingerprint=card.fingerprint,
        parent=Ancestry.of_job(job).parent,
    )
    if decision.outcome == "promoted":
        share.prepare_promotion(job.project, job.dataset_hash)
    run = job.run()
    registration = _explained(Registry(job.project).register(run.id, decision, champion, facts), champion)
    registration = _with_shadow_advice(registration)

    name = job.project.params.model.name
    outcome = "unchanged" if registration.is_unchanged else registration.decision.outcome
    version = registration.version
    run.describe(
        f"{name}-v{version}-{outcome}" if version else f"{name}-{outcome}",
        [
            f"{name}, version {version}: {outcome}." if version else f"{name}: {outcome}.",
            *registration.decision.reasons,
        ],
    )
    run.log_tags({"outcome": outcome})
    return registration


def judging_settings(params: Params) -> JsonObject:
    """Return the settings that the gate holds a model to, by `section.key`."""
    return {key: value for key, value in flatten(params).items() if key.startswith(("gate.", "rules."))}


def _with_shadow_advice(registration: Registration) -> Registration:
    decision = registration.decision
    if decision.outcome != "inconclusive" or not decision.open_to_shadow:
        return registration
    return replace(registration, decision=replace(decision, reasons=[*decision.reasons, SHADOW_ADVICE]))


def _explained(registration: Registration, champion: int | None) -> Registration:
    """Say so in the reasons if the candidate is a model that the registry has already."""
    decision = registration.decision
    same_as = registration.same_as
    if same_as is None:
        return registration
    if registration.is_unchanged:
        # A comparison of a model with itself says nothing, so neither its reasons nor its advice are passed on.
        reason = f"It is the same model as the champion, version {same_as}, so nothing was registered."
        decision = replace(decision, reasons=[reason], more_images=None)
    else:
        role = ", which stays champion" if same_as == champion else ", so no new version was made"
        decision = replace(decision, reasons=[*decision.reasons, f"It is the same model as version {same_as}{role}."])
    return replace(registration, decision=decision)
