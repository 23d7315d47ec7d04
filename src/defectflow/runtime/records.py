"""The JSON forms of an inspection, as `predict`, the server and MLflow's model give them."""

from typing import Literal, NotRequired, TypedDict

Verdict = Literal["OK", "NG", "REVIEW", "ERROR"]
Rule = Literal["good_class", "region", "min_size", "thresholds", "review", "threshold"]
"""Why a detection is no reason for NG. The first that applies is given."""

DetectionRecord = TypedDict(
    "DetectionRecord",
    {
        "class": str,
        "score": float,
        "box": list[float],
        "counted": NotRequired[bool],
        "rule": NotRequired[Rule],
        "size_mm": NotRequired[float],
    },
)
"""One detection. Its box is x0, y0, x1, y1, in pixels of the upright image. An inspection adds the last three."""


class InspectionRecord(TypedDict):
    """The verdict and detections of one image."""

    verdict: Verdict
    detections: list[DetectionRecord]
    missing: NotRequired[list[str]]
    """The required classes that were not seen, which make the part NG."""
    error: NotRequired[str]
    """The cause, with the verdict ERROR."""
