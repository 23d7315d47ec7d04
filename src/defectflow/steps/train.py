"""The step that trains a network."""

from contextlib import closing
from pathlib import Path

from defectflow.data.sizing import scaled_sides
from defectflow.files import remove
from defectflow.models.papers.anchors import cluster
from defectflow.models.papers.balance import box_weights
from defectflow.project import Project, code_version, digest
from defectflow.report.plots import anchor_fit
from defectflow.search.pruning import RUNGS, Pruner
from defectflow.steps.job import Job, progress
from defectflow.steps.start import choose_start
from defectflow.stores.tracking import Run
from defectflow.training import loop
from defectflow.training.crops import MAX_SIDE
from defectflow.training.epochs import Epoch
from defectflow.training.launch import train_together
from defectflow.training.plan import Plan, TrainingData
from defectflow.training.trained import TrainedModel, is_finished, starting_point

_MOST_ANCHORS_PLOTTED = 15


def train(job: Job) -> TrainedModel:
    """Train the project's recipe on the job's dataset, or go on from where that was interrupted.

    The checkpoint is named after all that training depends on, so a change of any other setting reuses it.
    """
    project = job.project
    planned = TrainingData.of(job.dataset, project.params.train)
    start = choose_start(job, planned, training_digest(project, planned))
    for stale in set(start.checkpoint.parent.glob("*")) - {start.checkpoint}:
        remove(stale)
    processes = project.params.train.processes
    return train_logged(start.training_data, start.checkpoint, job.run(), start=start.words, processes=processes)


def train_logged(
    training_data: TrainingData,
    checkpoint: Path,
    run: Run,
    pruner: Pruner | None = None,
    start: str = "",
    processes: int = 1,
) -> TrainedModel:
    """Train, or go on training, with the plan and the epochs logged to `run`.

    `start` says what it starts from, where the checkpoint cannot tell.
    """
    plan = training_data.plan
    _log_plan(run, training_data)
    _warn_of_long_boxes(training_data)
    reused = is_finished(checkpoint)
    if checkpoint.exists():
        progress.info("The finished training is reused." if reused else "Training goes on from its checkpoint.")
    logged = run.last_step("progress")
    epochs = []
    if processes > 1:
        training = train_together(training_data, checkpoint, processes)
    else:
        training = loop.train(training_data, checkpoint, RUNGS if pruner else ())
    with closing(training):  # or its processes would train on after a failure here
        for epoch in training:
            epochs.append(epoch)
            if epoch.number == 1:
                start = start or starting_point(checkpoint)
                start += f", with {training_data.teacher.name} as its teacher" if training_data.teacher else ""
                run.log_params({"plan.start": start})
            if epoch.number > logged:
                run.log_metrics({key: value for key, value in epoch.figures().items() if key != "epoch"}, epoch.number)
            if not reused:
                _show_progress(plan, start, epochs)
            if pruner and pruner.should_stop(epoch):
                break
    return TrainedModel(training_data, checkpoint, start, tuple(epochs))


def training_digest(project: Project, training_data: TrainingData) -> str:
    """Return a digest of all but ancestors that decides the weights: images, labels, settings read, and code."""
    seen = [
        [(p.digest, p.boxes.tolist(), p.classes.tolist(), p.ignored.tolist(), p.tags) for p in examples]
        for examples in (training_data.training, training_data.validation)
    ]
    settings = training_data.plan.trained_settings() | {"weights": project.weights_digest()}
    return digest(seen, training_data.plan.card.good_classes, settings, code_version())


def _log_plan(run: Run, training_data: TrainingData) -> None:
    """Log the plan's choices, and how well its anchors fit if it has any."""
    plan = training_data.plan
    chosen = {
        "input_size": plan.card.input_size,
        "crop": plan.crop,
        "batch_size": plan.batch_size,
        "anchors": plan.anchors,
        **plan.recipe.model_dump(include={"strides", "epochs", "turns", "frozen_stride", "learning_rate"}),
    }
    run.log_params({f"plan.{key}": value for key, value in chosen.items()})
    if plan.anchors:
        used = len(plan.anchors)
        sides = scaled_sides(training_data.training, plan.card.input_size)
        weights = box_weights(training_data.training) if plan.recipe.balance_anchors else None
        fits = {k: cluster(sides, k, weights)[1] for k in range(1, max(used, _MOST_ANCHORS_PLOTTED) + 1)}
        run.log_text(anchor_fit(fits, used).decode(), "plots/anchors.svg")


def _warn_of_long_boxes(training_data: TrainingData) -> None:
    plan = training_data.plan
    count = (scaled_sides(training_data.training, plan.card.input_size).max(1) > MAX_SIDE).sum()
    if count and plan.recipe.crops:
        progress.warning(
            f"Some boxes ({count}) are over {MAX_SIDE} px long at the input size of {plan.card.input_size} px. "
            "Such defects may be reported in pieces, which lowers mAP. A lower train.input_size keeps them whole."
        )


def _show_progress(plan: Plan, start: str, epochs: list[Epoch]) -> None:
    """Tell the user of the latest epoch, and after the first, of what training started from."""
    epoch = epochs[-1]
    if epoch.number == 1:
        progress.info(f"The recipe {plan.recipe.recipe}, at {plan.card.input_size} px, starts from {start}.")
    scores = {each.number: each.validation.map50 for each in epochs if each.validation}
    last = max(scores)  # the first epoch is always validated
    label = "validation" if last == epoch.number else f"last validated at epoch {last}:"
    left = f", {_time_left(plan, epoch)}" if epoch.progress < 1 else ""
    progress.info(f"epoch {epoch.number} ({label} mAP50 {scores[last]:.3f}){left}", extra={"done": epoch.progress})


def _time_left(plan: Plan, epoch: Epoch) -> str:
    """Without a budget, the end is that at which today's score would be believed."""
    seconds = epoch.seconds_left
    time = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"
    return f"about {time} left" + ("" if plan.recipe.epochs or plan.recipe.minutes else " at this score")
