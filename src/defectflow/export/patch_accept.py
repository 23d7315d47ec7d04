"""Choosing a patch network's graph, and making a model of it: alone, or beside a detector."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from defectflow.config.gate import GateParams
from defectflow.data.examples import Example
from defectflow.evaluation.held_out import GoodScores
from defectflow.evaluation.predictions import ScoredModel, predict_examples
from defectflow.evaluation.threshold import fit_threshold
from defectflow.export.accept import with_timing
from defectflow.export.frames import fit_frame_check
from defectflow.export.patch_graph import patch_graph, quantised_patch_graph
from defectflow.export.sampling import shuffled
from defectflow.runtime import Card, Inspector
from defectflow.runtime.batch import inspect_each
from defectflow.runtime.card import ANOMALY, ANOMALY_FILE, NETWORK_FILE
from defectflow.runtime.images import Pixels
from defectflow.runtime.rules import Rules
from defectflow.runtime.sessions import onnx_heat_network
from defectflow.training.anomaly.features import View, network_input
from defectflow.training.anomaly.fit import Fit, FitData
from defectflow.training.anomaly.held_out import good_scores

MAX_SCORE_CHANGE = 0.05
"""By which int8 may move an image's score, on average."""
_CALIBRATION_IMAGES = 24
_COMPARED_IMAGES = 64


class PatchGraph(NamedTuple):
    """A patch network's file, with the card that it would have alone, before any threshold is chosen."""

    graph: bytes
    card: Card
    left_out: GoodScores
    """Its scores for the training parts, each left out in turn. An OK/NG network has none."""


class Candidate(NamedTuple):
    """A model's ONNX files by name, and its scores on validation, which hold its card."""

    graphs: dict[str, bytes]
    scored: ScoredModel


@dataclass(frozen=True)
class Demands:
    """What a model's thresholds are chosen for."""

    gate: GateParams
    rules: Rules
    good_test_groups: int
    """The fewer there are, the more room the overkill cap needs."""


def best_patch_graph(fit: Fit, data: FitData, int8: bool) -> PatchGraph:
    """Export the network, in int8 if that hardly moves the validation scores."""
    graph = patch_graph(fit.network, data.plan.shape)
    card = replace(data.plan.card, precision_note="train.int8 is off.")
    if int8:
        small = quantised_patch_graph(graph, _inputs(data, data.training, _CALIBRATION_IMAGES))
        images = _inputs(data, data.validation, _COMPARED_IMAGES)
        change = float(np.abs(_scores(small, images) - _scores(graph, images)).mean())
        note = f"On validation, int8 moves a score by {change:.3f} on average. It ships only under {MAX_SCORE_CHANGE}."
        card = replace(card, precision_note=note)
        if change < MAX_SCORE_CHANGE:
            graph = small
            card = replace(card, precision="int8")
    card = replace(card, sha256=hashlib.sha256(graph).hexdigest())
    return PatchGraph(graph, card, good_scores(fit.held_out, data.training))


def alone(patches: PatchGraph, data: FitData, demands: Demands) -> Candidate:
    """Make a model of a patch network, with a threshold and a frame check."""
    graphs = {NETWORK_FILE: patches.graph}
    card = replace(patches.card, good_classes=data.good_classes)
    scored = _validated(graphs, card, data.validation, demands, patches.left_out)
    check = fit_frame_check(Inspector.of_graphs(scored.card, graphs, threads=1), data.training, data.validation)
    return _timed(graphs, scored.with_card(replace(scored.card, frame_check=check.to_json())), data.validation)


def beside(detector: Candidate, patches: PatchGraph, validation: Sequence[Example], demands: Demands) -> Candidate:
    """Add a patch network to a detector. Their thresholds are chosen together, and the frame check stays."""
    graphs = detector.graphs | {ANOMALY_FILE: patches.graph}
    own = detector.scored.card
    card = replace(
        own,
        classes=(*own.classes, ANOMALY),
        anomaly_size=patches.card.input_size,
        anomaly_sha256=patches.card.sha256,
        precision_note=f"{own.precision_note} The {patches.card.kind} network is in {patches.card.precision}.",
    )
    scored = _validated(graphs, card, validation, demands, patches.left_out)
    return _timed(graphs, scored, validation)


def _validated(
    graphs: dict[str, bytes], card: Card, validation: Sequence[Example], demands: Demands, left_out: GoodScores
) -> ScoredModel:
    inspector = Inspector.of_graphs(replace(card, rules=demands.rules), graphs, threads=1)
    predictions = predict_examples(inspector, validation)
    return fit_threshold(predictions, validation, demands.gate, demands.good_test_groups, left_out)


def _timed(graphs: dict[str, bytes], scored: ScoredModel, validation: Sequence[Example]) -> Candidate:
    inspector = Inspector.of_graphs(scored.card, graphs, torch.get_num_threads())
    return Candidate(graphs, with_timing(scored, inspector, validation, sum(map(len, graphs.values()))))


def _inputs(data: FitData, examples: Sequence[Example], count: int) -> list[Pixels]:
    return list(inspect_each(lambda example: network_input(View(example), data.plan), shuffled(examples)[:count]))


def _scores(graph: bytes, images: Sequence[Pixels]) -> NDArray[np.float32]:
    network = onnx_heat_network(graph, threads=1)
    return np.array(list(inspect_each(lambda image: network(image).map.max(), images)))
