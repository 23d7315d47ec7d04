"""The step that takes a shadow test as far as its source and its labels allow, and carries out its decision."""

import json
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from defectflow.data.handout.items import Tool
from defectflow.data.origin import key_of
from defectflow.errors import InputError
from defectflow.evaluation.gate import Decision
from defectflow.evaluation.gate.decision import more_needed
from defectflow.evaluation.gate.history import attempt_confidence
from defectflow.monitoring.shadow.decision import UNDECIDED, Look, Terms
from defectflow.monitoring.shadow.desk import Desk
from defectflow.monitoring.shadow.frames import Frame, after_the_last_of, read_frames
from defectflow.monitoring.shadow.panel import Panel
from defectflow.monitoring.shadow.parts import Label, Parts, are_disputed
from defectflow.monitoring.shadow.pool import Pool, Sieve
from defectflow.monitoring.shadow.reasons import decision_of
from defectflow.monitoring.shadow.rounds import FIRST_PARTS, draw, first_round_size, next_round_size, takes_a_round
from defectflow.monitoring.shadow.trial import ShadowTrial
from defectflow.results import to_json
from defectflow.results.shadow import ShadowCounts, ShadowResult
from defectflow.runtime.images import read_bytes
from defectflow.steps import share
from defectflow.steps.job import progress
from defectflow.steps.shadow_lineup import Exposure, Lineup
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
        rounds = _Rounds(lineup, panel, read_frames(source))
        desk = Desk(folder, project.params.data, panel.card)
        file = project.state / "shadow" / f"{lineup.identity()}.npz"
        new = ShadowTrial(lineup.attempt(), Parts.none(len(lineup.versions)), [], {})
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
        is_known = trial.run_id and Run(project, trial.run_id).revive()
        run = Run(project, str(trial.run_id)) if is_known else lineup.start_run()
        trial = replace(trial, run_id=run.id)
        trial.save(file)

        decision = decision_of(look, lineup.rivals, lineup.obstacles())
        if decision.rule == UNDECIDED:
            desk.hand_out(desk.within_reach(trial.awaited()), tool)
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


class _Rounds:
    """Adds rounds of parts from a source to a shadow test."""

    def __init__(self, lineup: Lineup, panel: Panel, frames: list[Frame]) -> None:
        self._lineup = lineup
        self._panel = panel
        self._frames = frames
        self._params = lineup.registry.project.params
        self.has_run_out = False
        self.notes: dict[str, str] = {}
        """By their subject, what was left out of the source."""

    def added_to(self, trial: ShadowTrial, look: Look) -> ShadowTrial:
        """Return the test with one more round, if the source has new parts."""
        is_first = not trial.specimens
        margin = self._params.gate.margin
        wanted = FIRST_PARTS if is_first else next_round_size(look)
        random = np.random.default_rng([trial.attempt, len(trial.parts)])
        progress.info("Looking for new parts...")
        pool = Sieve(self._even_frames, self._exposure.seen, trial.specimens, self._params.data.group_by).pool(
            wanted, random
        )
        self._note(pool)

        def end(actions: NDArray[np.int8]) -> int | None:
            progress.info(f"{len(actions):,} of at most {wanted:,} new parts are judged.")
            return first_round_size(actions, margin) if is_first else None

        actions, new_class = self._panel.verdicts(pool.specimens[:wanted], end)
        self.has_run_out = len(actions) == len(pool.specimens) < wanted
        kept = [row for row in range(len(actions)) if pool.specimens[row].path.is_file()]  # a record prunes meanwhile
        parts = draw(look, actions[kept], new_class[kept], random)
        specimens = [pool.specimens[row] for row in kept]
        keys = {row: key_of(read_bytes(specimens[row].path)) for row in np.flatnonzero(parts.asked).tolist()}
        return trial.with_round(parts, specimens, keys)

    @cached_property
    def _exposure(self) -> Exposure:
        return self._lineup.exposure()

    @cached_property
    def _even_frames(self) -> list[Frame]:
        later = after_the_last_of(self._frames, self._exposure.picked, self._lineup.registered)
        if earlier := len(self._frames) - len(later):
            self.notes["picked"] = (
                f"The {earlier:,} oldest images are left out: hard ones were picked from them for training, "
                "so the rest are easier than the line."
            )
        even = [frame for frame in later if frame.is_sampled]
        if uneven := len(later) - len(even):
            self.notes["uneven"] = (
                f"The record kept {uneven:,} images only for their verdicts, and they are left out. "
                "With --record-sample 1, a record keeps every part."
            )
        return even

    def _note(self, pool: Pool) -> None:
        causes = {
            "that a model learned from, or copies of those": pool.seen,
            "that show a part again": pool.repeats,
            "that cannot be read": pool.unreadable,
        }
        if counts := [f"{count:,} {cause}" for cause, count in causes.items() if count]:
            self.notes["sifted"] = f"Of the images that were looked at, these are left out: {'; '.join(counts)}."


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
    lineup: Lineup, trial: ShadowTrial, look: Look, decision: Decision, desk: Desk, rounds: _Rounds
) -> ShadowResult:
    parts = trial.parts
    is_open = decision.rule == UNDECIDED
    images = desk.images()
    to_label = sorted(str(images[key]) for key in trial.awaited() if key in images and is_open)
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
