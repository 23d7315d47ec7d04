"""The head of the YOLOs, which refines anchors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from defectflow.models.head import FIRST_SCORE, MAX_EXPONENT, Head, HeadOutputs, by_cell, cells_of, output_layer
from defectflow.models.papers.anchors import Anchors


class AnchorHead(Head):
    """A head that predicts a box, an objectness and class logits for each anchor of each cell."""

    anchors: Tensor

    def __init__(self, width: int, classes: int, stride: int, anchors: Anchors, reaches_out: bool) -> None:
        """With `reaches_out`, a cell can place a box's centre in a neighbouring cell, as in YOLOv5."""
        super().__init__()
        self.stride = stride
        self.values = 5 + classes
        self.reaches_out = reaches_out
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32))
        biases = [0.0] * 4 + [math.log(FIRST_SCORE)] + [-math.log(classes)] * classes
        self.output = output_layer(width, biases * len(anchors))

    def forward(self, level: Tensor) -> HeadOutputs:
        cells = (cells_of(level, self.stride)[:, None] + functional.pad(self.anchors, (3, 0))).flatten(0, 1)
        raw = by_cell(self.output(level), self.values)
        shift = raw[..., :2].sigmoid() - 0.5
        growth = raw[..., 2:4]
        if self.reaches_out:
            shift = 2 * shift
            growth = (2 * growth.sigmoid()) ** 2
        else:
            growth = growth.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()
        centre = cells[:, :2] + shift * self.stride
        half = cells[:, 3:] * growth / 2
        return HeadOutputs(torch.cat([centre - half, centre + half], 2), raw[..., 5:], raw[..., 4:5], cells)

    @staticmethod
    def scores(outputs: HeadOutputs) -> Tensor:
        """Multiply objectness and class scores. With one class, the objectness alone is learned."""
        return outputs.objectness.sigmoid() * (outputs.logits.sigmoid() if outputs.logits.shape[2] > 1 else 1)
