"""Choosing the graph that ships, and fitting its card on validation data."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import torch

from defectflow.config.gate import GateParams
from defectflow.data.examples import Example
from defectflow.evaluation.latency import latency
from defectflow.evaluation.predictions import ScoredModel, predict_examples
from defectflow.evaluation.threshold import fit_threshold
from defectflow.export.frames import fit_frame_check
from defectflow.export.graph import to_onnx
from defectflow.export.quantise import compare_precisions, quantised
from defectflow.export.stem import with_quick_stem
from defectflow.runtime import Card, Inspector
from defectflow.runtime.inspector import Network, onnx_network
from defectflow.runtime.rules import Rules
from defectflow.training.plan import TrainingData


def validated(network: Network, card: Card, validation: Sequence[Example], params: GateParams) -> ScoredModel:
    """Score a network on `validation`. Its card gets the threshold that it earns there."""
    return fit_threshold(predict_examples(Inspector(card, network), validation), validation, params)


def timed(scored: ScoredModel, network: Network, validation: Sequence[Example], size: int) -> ScoredModel:
    """Add the latency of `network`, and its `size` in bytes."""
    return with_timing(scored, Inspector(scored.card, network), validation, size)


def with_timing(scored: ScoredModel, inspector: Inspector, validation: Sequence[Example], size: int) -> ScoredModel:
    """Add the latency of a whole model, and its `size` in bytes."""
    latency_ms = latency(inspector, validation)
    return replace(scored, predictions=replace(scored.predictions, latency_ms=latency_ms, megabytes=size / 1e6))


def best_graph(
    network: torch.nn.Module, training_data: TrainingData, params: GateParams, rules: Rules | None = None
) -> tuple[bytes, ScoredModel]:
    """Return the file to ship, and its scores on the validation split. Their card has a frame check."""
    plan = replace(training_data.plan, card=replace(training_data.plan.card, rules=rules or Rules()))
    training_data = replace(training_data, plan=plan)
    graph, scored = _in_best_precision(network, training_data, params)
    inspector = Inspector(scored.card, onnx_network(graph, threads=1))
    check = fit_frame_check(inspector, training_data.training, training_data.validation)
    scored = scored.with_card(replace(scored.card, frame_check=check.to_json()))
    return graph, _timed_on_every_core(scored, graph, training_data)


def unchecked_graph(
    network: torch.nn.Module, training_data: TrainingData, params: GateParams
) -> tuple[bytes, ScoredModel]:
    """Return what `best_graph` does without a frame check, for a model that is compared and never shipped."""
    graph, scored = _in_best_precision(network, training_data, params)
    return graph, _timed_on_every_core(scored, graph, training_data)


def _in_best_precision(
    network: torch.nn.Module, training_data: TrainingData, params: GateParams
) -> tuple[bytes, ScoredModel]:
    """Export the network, in int8 if that costs nothing."""
    card = training_data.plan.card
    validation = training_data.validation
    graph = to_onnx(network)
    scored = validated(onnx_network(graph, threads=1), card, validation, params)
    note = "train.int8 is off."
    if training_data.plan.recipe.int8:
        small = with_quick_stem(quantised(graph, training_data))
        rival = validated(onnx_network(small, threads=1), replace(card, precision="int8"), validation, params)
        harmless, note = compare_precisions(scored.evidence, rival.evidence)
        if harmless:
            graph = small
            scored = rival
    return graph, scored.with_card(replace(scored.card, precision_note=note, sha256=hashlib.sha256(graph).hexdigest()))


def _timed_on_every_core(scored: ScoredModel, graph: bytes, training_data: TrainingData) -> ScoredModel:
    return timed(scored, onnx_network(graph, torch.get_num_threads()), training_data.validation, len(graph))
