"""Choosing the graph that ships, and fitting its card on validation data."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import torch

from defectflow.config.gate import GateParams
from defectflow.data.examples import Example
from defectflow.evaluation.predictions import Predictions, latency, predict_examples
from defectflow.evaluation.threshold import fit_threshold
from defectflow.export.frames import fit_frame_check
from defectflow.export.graph import to_onnx
from defectflow.export.quantise import compare_precisions, quantised
from defectflow.runtime import Card, Inspector
from defectflow.runtime.inspector import Network, onnx_network
from defectflow.training.plan import TrainingData


def validated(network: Network, card: Card, validation: Sequence[Example], params: GateParams) -> Predictions:
    """Return the network's trial on `validation`. Its card has the threshold that it earns there."""
    return fit_threshold(predict_examples(Inspector(card, network), validation), validation, params)


def timed(predictions: Predictions, network: Network, validation: Sequence[Example], size: int) -> Predictions:
    """With the latency of `network`, and its `size` in bytes."""
    return replace(
        predictions, latency_ms=latency(Inspector(predictions.card, network), validation), megabytes=size / 1e6
    )


def best_graph(network: torch.nn.Module, training_data: TrainingData, params: GateParams) -> tuple[bytes, Predictions]:
    """Return the file to ship, and its trial on the validation split. The trial's card has a frame check."""
    graph, predictions = _in_best_precision(network, training_data, params)
    inspector = Inspector(predictions.card, onnx_network(graph, threads=1))
    check = fit_frame_check(inspector, training_data.training, training_data.validation)
    predictions = replace(predictions, card=replace(predictions.card, frame_check=check.to_json()))
    return graph, _timed_on_every_core(predictions, graph, training_data)


def unchecked_graph(
    network: torch.nn.Module, training_data: TrainingData, params: GateParams
) -> tuple[bytes, Predictions]:
    """Return what `best_graph` does without a frame check, for a model that is compared and never shipped."""
    graph, predictions = _in_best_precision(network, training_data, params)
    return graph, _timed_on_every_core(predictions, graph, training_data)


def _in_best_precision(
    network: torch.nn.Module, training_data: TrainingData, params: GateParams
) -> tuple[bytes, Predictions]:
    """Export the network, in int8 if that costs nothing."""
    card = training_data.plan.card
    validation = training_data.validation
    graph = to_onnx(network)
    predictions = validated(onnx_network(graph, threads=1), card, validation, params)
    note = "train.int8 is off."
    if training_data.plan.recipe.int8:
        small = quantised(graph, training_data)
        rival = validated(onnx_network(small, threads=1), replace(card, precision="int8"), validation, params)
        harmless, note = compare_precisions(
            *(each.evidence(validation, card.good_classes) for each in (predictions, rival))
        )
        if harmless:
            graph = small
            predictions = rival
    card = replace(predictions.card, precision_note=note, sha256=hashlib.sha256(graph).hexdigest())
    return graph, replace(predictions, card=card)


def _timed_on_every_core(predictions: Predictions, graph: bytes, training_data: TrainingData) -> Predictions:
    return timed(predictions, onnx_network(graph, torch.get_num_threads()), training_data.validation, len(graph))
