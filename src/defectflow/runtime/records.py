"""The JSON forms of an inspection, as `predict`, the server and MLflow's model give them."""

from typing import NotRequired, TypedDict

from .verdict import Verdict

DetectionRecord = TypedDict("DetectionRecord", {"class": str, "score": float, "box": list[float]})
"""One detection. Its box is x0, y0, x1, y1, in pixels of the upright image."""


class InspectionRecord(TypedDict):
    """The verdict and detections of one image."""

    verdict: Verdict
    detections: list[DetectionRecord]
    error: NotRequired[str]
    """The cause, with the verdict ERROR."""
