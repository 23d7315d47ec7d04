"""Learning from a teacher's scores and boxes, whatever its network, strides and input size."""

import torch
from torch import Tensor
from torch.nn import functional

from defectflow.models.box_losses import BoxPairs
from defectflow.models.build import Objective, TrainableNetwork, build_loss
from defectflow.models.detector import Detector
from defectflow.models.head import HeadOutputs
from defectflow.models.loss import Losses
from defectflow.runtime.preprocess import STRIDE
from defectflow.training.plan import Plan
from defectflow.training.teacher import Teacher
from defectflow.training.weights import load_network

_LEAST_SCORE = 0.05  # of a prediction whose box is worth learning


class Distillation:
    """A teacher that looks at each of the student's batches, at its own scale, and adds two terms to the loss."""

    def __init__(self, teacher: Teacher, plan: Plan, device: torch.device) -> None:
        network, its_plan = load_network(teacher.weights, teacher.plan)
        assert isinstance(network, Detector)
        self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._plan = plan
        self._zoom = its_plan.card.input_size / plan.card.input_size
        self._taught = [plan.card.classes.index(name) for name in teacher.sources]
        self._sources = [[its_plan.card.classes.index(old) for old in earlier] for earlier in teacher.sources.values()]

    def objective(self, student: TrainableNetwork) -> Objective:
        """Join the student with its loss on the labels, and with the teacher's terms."""
        assert isinstance(student, Detector)
        loss = build_loss(self._plan.recipe, self._plan.class_weights)

        def terms(images: Tensor, targets: Tensor) -> Losses:
            predictions = student.predict(images)
            of_labels: Losses = loss(predictions, targets, images.shape[1] * images.shape[2])
            return of_labels | self.terms(images, predictions)

        return terms

    def terms(self, images: Tensor, student: HeadOutputs) -> Losses:
        """Compute how far the student's predictions for `images` are from the teacher's. Both are 0 for a copy."""
        boxes, scores, cells = self._predict(images)
        pupil = _cell_under(cells, student.cells, images.shape[1], images.shape[2])

        # Where several of the teacher's predictions fall on one cell, the surest counts. One with none is not taught.
        logits = student.logits[..., self._taught]
        wanted = torch.zeros_like(logits).scatter_reduce(1, pupil[None, :, None].expand_as(scores), scores, "amax")
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        divergence = errors - torch.special.entr(wanted) - torch.special.entr(1 - wanted)
        is_taught = torch.zeros_like(logits[0, :, :1]).index_fill(0, pupil, 1)

        top = scores.amax(2)
        image, row = ((top > _LEAST_SCORE) & (top == wanted.amax(2)[:, pupil])).nonzero(as_tuple=True)
        pairs = BoxPairs(student.boxes[image, pupil[row]], boxes[image, row], student.cells[pupil[row], 2])
        weights = top[image, row]
        total = weights.sum().clamp(min=len(images) / 2)  # as for the labels
        recipe = self._plan.recipe
        return {
            "teacher_class_loss": recipe.class_weight * (divergence * is_taught).sum() / total,
            "teacher_box_loss": recipe.box_weight * ((1 - pairs.iou + pairs.distance()) * weights).sum() / total,
        }

    @torch.no_grad()
    def _predict(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The teacher's boxes, scores for the taught classes, and cells as x, y, stride; all in `images`' pixels."""
        height, width = images.shape[1:3]
        size = [STRIDE * max(1, round(side * self._zoom / STRIDE)) for side in (height, width)]
        if size != [height, width]:
            resized = functional.interpolate(images.permute(0, 3, 1, 2).float(), size, mode="bilinear", antialias=True)
            images = resized.round().to(torch.uint8).permute(0, 2, 3, 1)
        outputs = self._network.predict(images)
        scores = self._network.scores(outputs)
        shrink = outputs.boxes.new_tensor([width / size[1], height / size[0]] * 2)
        by_class = torch.stack([scores[..., sources].amax(2) for sources in self._sources], 2)
        return outputs.boxes * shrink, by_class, outputs.cells[:, :3] * shrink[:3]


def _cell_under(cells: Tensor, student_cells: Tensor, height: int, width: int) -> Tensor:
    """For each of `cells` [N, 3], the row of the student's cell that holds its centre, at the nearest stride."""
    strides = torch.unique(student_cells[:, 2]).long()
    counts = (height // strides) * (width // strides)
    level = (cells[:, 2:] / strides).log().abs().argmin(1)
    column, row = (cells[:, :2] / strides[level, None]).long().unbind(1)
    rows: Tensor = (counts.cumsum(0) - counts)[level] + row * (width // strides)[level] + column
    return rows
