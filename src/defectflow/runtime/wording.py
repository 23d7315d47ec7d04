"""An inspection's findings, in words."""

from .records import DetectionRecord, InspectionRecord

_NOTES = {
    "region": " (outside rules.region)",
    "min_size": " (under rules.min_size)",
    "thresholds": " (under rules.thresholds)",
    "review": " (for review)",
}


def findings(record: InspectionRecord, most: int | None = 5) -> str:
    """Return the record in words, with the reasons for its verdict first, and up to `most` detections."""
    found = sorted(record["detections"], key=lambda detection: detection.get("rule") not in (None, "review"))
    listed = found[:most]
    missing = [f"no {name} is seen" for name in record.get("missing", ())]
    more = [f"{len(found) - len(listed)} more"] if len(found) > len(listed) else []
    return record.get("error") or "; ".join([*missing, *map(_described, listed), *more])


def _described(detection: DetectionRecord) -> str:
    size = f", {detection['size_mm']:.3g} mm," if "size_mm" in detection else ""
    place = [round(value) for value in detection["box"]]
    return f"{detection['class']} {detection['score']:.2f}{size} at {place}{_NOTES.get(detection.get('rule', ''), '')}"
