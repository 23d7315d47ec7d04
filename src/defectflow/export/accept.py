"""Choosing the graph that ships, and fitting its card on validation data."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import torch

from defectflow.config.gate import GateParams
from defectflow.data.parts import Part
from defectflow.evaluation.threshold import fit_threshold
from defectflow.evaluation.trial import Trial, latency, plain_trial
from defectflow.export.frames import fit_frame_check
from defectflow.export.graph import to_onnx
from defectflow.export.quantise import quantised, weigh
from defectflow.runtime import Card, Inspector
from defectflow.runtime.inspector import Network, onnx_network
from defectflow.training.plan import Course


def judged(network: Network, card: Card, validation: Sequence[Part], params: GateParams) -> Trial:
    """Return the network's trial on `validation`. Its card has the threshold that it earns there."""
    return fit_threshold(plain_trial(Inspector(card, network), validation), validation, params)


def timed(trial: Trial, network: Network, validation: Sequence[Part], size: int) -> Trial:
    """With the latency of `network`, and its `size` in bytes."""
    return replace(trial, latency_ms=latency(Inspector(trial.card, network), validation), megabytes=size / 1e6)


def best_graph(network: torch.nn.Module, course: Course, params: GateParams) -> tuple[bytes, Trial]:
    """Return the file to ship, and its trial on the validation split. The trial's card has a frame check."""
    graph, trial = _in_best_precision(network, course, params)
    inspector = Inspector(trial.card, onnx_network(graph, threads=1))
    check = fit_frame_check(inspector, course.training, course.validation)
    trial = replace(trial, card=replace(trial.card, frame_check=check.to_json()))
    return graph, _timed_on_every_core(trial, graph, course)


def unchecked_graph(network: torch.nn.Module, course: Course, params: GateParams) -> tuple[bytes, Trial]:
    """Return what `best_graph` does without a frame check, for a model that is compared and never shipped."""
    graph, trial = _in_best_precision(network, course, params)
    return graph, _timed_on_every_core(trial, graph, course)


def _in_best_precision(network: torch.nn.Module, course: Course, params: GateParams) -> tuple[bytes, Trial]:
    """Export the network, in int8 if that costs nothing."""
    card = course.plan.card
    validation = course.validation
    graph = to_onnx(network)
    trial = judged(onnx_network(graph, threads=1), card, validation, params)
    note = "train.int8 is off."
    if course.plan.recipe.int8:
        small = quantised(graph, course)
        rival = judged(onnx_network(small, threads=1), replace(card, precision="int8"), validation, params)
        harmless, note = weigh(*(each.evidence(validation, card.good_classes) for each in (trial, rival)))
        if harmless:
            graph = small
            trial = rival
    card = replace(trial.card, precision_note=note, sha256=hashlib.sha256(graph).hexdigest())
    return graph, replace(trial, card=card)


def _timed_on_every_core(trial: Trial, graph: bytes, course: Course) -> Trial:
    return timed(trial, onnx_network(graph, torch.get_num_threads()), course.validation, len(graph))
