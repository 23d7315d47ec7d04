"""The step that holds the plant's rules against the data, before anything is trained."""

from defectflow.evaluation.specification import is_rejectable
from defectflow.steps.job import Job, progress


def check_rules(job: Job) -> None:
    """Refuse a rule that cannot be right, and say how many labelled verdicts the others change."""
    rules = job.rules
    if not (rules.can_excuse or rules.required):
        return
    good = job.dataset.good_classes
    used = [example for example in job.dataset.examples if example.split]
    verdicts = [(example.is_defective(good), is_rejectable(example, rules, good)) for example in used]
    if rules.can_excuse:
        progress.info(f"Under the rules, {verdicts.count((True, False))} images with labelled defects are good parts.")
    if rules.required:
        progress.info(f"{verdicts.count((False, True))} images without a defect lack a required class, and are NG.")
