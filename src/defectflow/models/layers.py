"""The small blocks that backbones, necks and heads are made of."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from defectflow.config.train_groups import NetworkSettings


class Mish(nn.Mish):
    """The Mish activation, in a form that is quick once exported."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(input)
        square = (-input).sigmoid().square()  # the same function without softplus, which is slow in ONNX Runtime
        return input * (1 - square) / (1 + square)


ACTIVATIONS: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.1),
    "mish": Mish,
    "silu": nn.SiLU,
}


class Blocks:
    """A maker of layers with one activation, whose sizes it scales by `train.width` and `train.depth`."""

    def __init__(self, settings: NetworkSettings, activation: str) -> None:
        self._settings = settings
        self._activation = ACTIVATIONS[activation]

    def wide(self, channels: int) -> int:
        return max(8, 8 * round(channels * self._settings.width / 8))

    def deep(self, repeats: int) -> int:
        return max(1, round(repeats * self._settings.depth))

    def conv(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
        return nn.Sequential(*normalised(inputs, outputs, kernel, stride), self._activation(inplace=True))

    def separable(self, width: int) -> nn.Sequential:
        return nn.Sequential(nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), *self.conv(width, width))


def normalised(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """Make a convolution that is followed by batch norm."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
