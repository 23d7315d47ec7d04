"""What a model measured in an image besides its verdict, by which a record shows drift."""

from typing import NamedTuple

from .measures import Survey


class Readings(NamedTuple):
    """The readings of one image. Each is None if the inspection ended before it was taken."""

    survey: Survey | None = None
    top_score: float | None = None
    """The highest score of any defect class, however low, before NMS and the rules. A detector's, if there is one."""
    novelty: float | None = None
    """How unlike the training pictures the image is to the network. Only a model with a frame check knows."""
