"""The recipe table: each detector is a row of frozen data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    strides: tuple[int, ...] = (8, 16, 32)
    frozen_stride: int = 4
    """Pretrained stages down to this stride are not trained. They would take a quarter of each step."""
    neck_width: int = 64
    top_k: int = 10
    """How many predictions learn each box."""
    box_weight: float = 4.0
    weight_decay: float = 0.05
    zoom: float = 1.25
    """Training images are scaled by 1 / zoom to zoom."""


RECIPES = {"default": Recipe()}
