"""Comparing two cards of one network, which differ only in what they make of its detections."""

from dataclasses import replace

from defectflow.runtime import Card


def same_networks(own: Card, other: Card) -> bool:
    """Tell whether two cards describe the same networks, with the same way from an image to its detections."""
    aligned = replace(
        other,
        threshold=own.threshold,
        frame_check=own.frame_check,
        anomaly_threshold=own.anomaly_threshold,
        rules=own.rules,
        review_from=own.review_from,
        required_score=own.required_score,
        box_allowance=own.box_allowance,
    )
    return bool(own.sha256) and own.fingerprint == aligned.fingerprint


def no_looser(own: Card, other: Card) -> bool:
    """Tell whether all detections that keep a part from OK under `other` are sure to do so under `own` too."""
    defects = set(own.classes).difference(own.good_classes)
    same_region = own.rules.region == other.rules.region and own.box_allowance >= other.box_allowance
    return (
        all(own.stops_from(name) <= other.stops_from(name) for name in defects)
        and all(_least_pixels(own, name) <= _least_pixels(other, name) for name in defects)
        and (own.rules.region is None or same_region)
        and set(other.rules.required) <= set(own.rules.required)
        and all(own.threshold_of(name) >= other.threshold_of(name) for name in other.rules.required)
    )


def _least_pixels(card: Card, name: str) -> float:
    return card.rules.min_size.get(name, 0) / (card.rules.mm_per_pixel or 1) / (1 + card.box_allowance)
