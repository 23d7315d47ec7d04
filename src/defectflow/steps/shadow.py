"""The step that takes a shadow test as far as its source and its labels allow, and carries out its decision."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from defectflow.data.handout.items import Tool
from defectflow.errors import InputError
from defectflow.evaluation.gate import Decision
from defectflow.evaluation.gate.decision import more_needed
from defectflow.evaluation.gate.history import attempt_confidence
from defectflow.monitoring.shadow.decision import UNDECIDED, Look, Terms
from defectflow.monitoring.shadow.desk import Desk
from defectflow.monitoring.shadow.frames import read_frames
from defectflow.monitoring.shadow.parts import Label, Parts, are_disputed
from defectflow.monitoring.shadow.reasons import decision_of
from defectflow.monitoring.shadow.rounds import takes_a_round
from defectflow.monitoring.shadow.trial import ShadowTrial
from defectflow.recording.reader import is_record
from defectflow.results import to_json
from defectflow.results.shadow import ShadowCounts, ShadowResult
from defectflow.steps import share
from defectflow.steps.shadow_lineup import Lineup
from defectflow.steps.shadow_rounds import Rounds
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run


def shadow(registry: Registry, source: Path, folder: Path, tool: Tool) -> ShadowResult:
    """Compare the challenger with the champion on `source`, by the labels in `folder`, or ask for some there."""
    project = registry.project
    folder = folder.resolve()
    _require_apart(folder, source.resolve(), project.data)
    with project.lock("shadow"), tempfile.TemporaryDirectory(dir=project.state) as scratch:
        lineup = Lineup.of(registry)
        panel = lineup.panel(Path(scratch))
        rounds = Rounds(lineup, panel, read_frames(source, registry.name))
        desk = Desk(folder, project.data, project.params.data, panel.card)
        file = project.state / "shadow" / f"{lineup.identity()}.npz"
        new = ShadowTrial(lineup.attempt(), Parts.none(len(lineup.versions)), [])
        trial = ShadowTrial.load(file) if file.exists() else new
        terms = Terms(project.params.gate, panel.card.rules.review_share, attempt_confidence(trial.attempt))

        labels = desk.labels()
        trial = trial.with_labels(labels)
        look = Look(trial.parts, terms)
        while look.ruling[1] == UNDECIDED and not rounds.has_run_out:
            if not takes_a_round(trial.parts, len(desk.within_reach(trial.awaited()))):
                break
            trial = rounds.added_to(trial, look).with_labels(labels)
            look = Look(trial.parts, terms)
        if not trial.specimens:
            raise InputError(" ".join([f"{source} has no image that a shadow test can use.", *rounds.notes.values()]))
        run = lineup.tracked_run(trial.run_id)
        trial = replace(trial, run_id=run.id)
        trial.save(file)

        decision = _decision(lineup, trial, look, source)
        if decision.rule == UNDECIDED:
            desk.hand_out(trial.awaited(), tool)
        else:
            decision = _carried_out(lineup, trial, look, decision, run)
        result = _result(lineup, trial, look, decision, desk, rounds)
        _log(run, registry.name, result)
    if result.outcome == "promoted":
        share.publish(project)
    return result


def _require_apart(folder: Path, source: Path, data: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Choose another place for the labels with --labels.")
    for other, what in ((source, "the source"), (data, "the project's data")):
        if folder.is_relative_to(other) or other.is_relative_to(folder):
            raise InputError(f"The labels' folder, {folder}, overlaps {what}. Choose another with --labels.")


def _decision(lineup: Lineup, trial: ShadowTrial, look: Look, source: Path) -> Decision:
    obstacles = lineup.obstacles()
    if look.ruling[0] == "promoted" and look.seems_sorted and not is_record(source):
        obstacles.append(
            "The champion passes all of these parts or none, as in a folder that it has sorted, "
            "where half of the challenger's mistakes cannot show. Only a person can tell whether the line is like that."
        )
    decision = decision_of(look, lineup.rivals, obstacles)
    if not trial.relabelled:
        return decision
    changes = f"Labels that were changed after an earlier call had counted them: {len(trial.relabelled):,}."
    return replace(decision, reasons=[*decision.reasons, changes])


def _carried_out(lineup: Lineup, trial: ShadowTrial, look: Look, decision: Decision, run: Run) -> Decision:
    """Record the evidence, and only then move an alias."""
    registry = lineup.registry
    run.log_text(trial.as_csv(lineup.versions), "parts.csv")
    ahead = set(lineup.challenger.ahead or ())
    if look.fewest_escapes is not None:
        ahead.add(lineup.rivals[look.fewest_escapes])
    if decision.outcome == "promoted":
        share.prepare_promotion(registry.project, registry.dataset_of(lineup.challenger.version))
    return registry.settle(lineup.challenger, lineup.champion, replace(decision, ahead=tuple(sorted(ahead))), run.id)


def _result(
    lineup: Lineup, trial: ShadowTrial, look: Look, decision: Decision, desk: Desk, rounds: Rounds
) -> ShadowResult:
    parts = trial.parts
    is_open = decision.rule == UNDECIDED
    images = desk.images()
    to_label = sorted(str(images[each.key]) for each in trial.awaited() if each.key in images and is_open)
    reasons = list(decision.reasons)
    if is_open and (lost := len(trial.awaited()) - len(to_label)):
        reasons.append(f"{lost:,} of the images that have no label are gone, both from the folder and from the source.")
    more = None
    if is_open and not to_label:
        more = more_needed(len(parts), look.growth)
        outlook = f"About {more:,} more would decide it, if the figures held" if more else "It needs more to go on"
        reasons.append(f"The source has no more new parts. {outlook}.")
    if trial.attempt > 1:
        reasons.append(f"This is shadow test {trial.attempt} against this champion, so its bounds are stricter.")
    asked = int(parts.asked.sum())
    disputed = int(are_disputed(parts.actions).sum())
    return ShadowResult(
        outcome=decision.outcome,
        version=lineup.challenger.version,
        compared_with=lineup.champion,
        reasons=reasons,
        checks=decision.checks,
        counts=ShadowCounts(
            len(parts), disputed, asked, asked - parts.count(Label.AWAITED), parts.count(Label.DEFECTIVE)
        ),
        folder=str(desk.folder),
        to_label=to_label,
        more_parts=more,
        attempt=trial.attempt,
        run_id=trial.run_id,
        notes=list(rounds.notes.values()),
    )


def _log(run: Run, name: str, result: ShadowResult) -> None:
    run.log_text(json.dumps(to_json(result), indent=2), "shadow.json")
    run.log_metrics({f"shadow_{key}": value for key, value in to_json(result.counts).items()}, result.counts.labelled)
    title = f"{name}, version {result.version} against {result.compared_with} on the line: {result.outcome}."
    run.describe(f"{name}-v{result.version}-shadow-{result.outcome}", [title, *result.reasons])
