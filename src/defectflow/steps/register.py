"""The step that carries the gate's decision out in the registry."""

from typing import Any

from defectflow.config.loading import flatten
from defectflow.evaluation.gate import Decision
from defectflow.project import code_version
from defectflow.steps import share
from defectflow.steps.job import Job
from defectflow.stores.registry import Registry


def register(job: Job, decision: Decision, champion: int | None, test: dict[str, Any]) -> int | None:
    headlines = {key: value for key, value in test.items() if key != "ap50"}
    facts = {"dataset": job.version, "code": code_version(), "settings": flatten(job.project.params), "test": headlines}
    if decision.outcome == "promoted":
        share.prepare_promotion(job.project, job.version)
    return Registry(job.project).register(job.run().id, decision, champion, facts)
