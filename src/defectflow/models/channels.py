"""Removing whole channels from a detector, so that its layers really get smaller."""

from collections import defaultdict
from collections.abc import Iterable

import torch
import torch_pruning
from torch import Tensor, nn
from torch_pruning import Group

from defectflow.models.detector import Detector

BLOCK = 16
"""Layers keep a multiple of this many channels. ONNX Runtime computes in such blocks, and is slower without them."""


def remove_channels(network: Detector, share: float, losses: Iterable[Tensor] = ()) -> None:
    """Remove a share of each hidden layer's channels: those whose removal changes `losses` least, to first order.

    The layers' new sizes follow from `share` alone. Without `losses`, the choice of channels is arbitrary.
    """
    network.eval().requires_grad_(True)
    sharing = _layers_by_filters(network)
    choices = _tied(_groups(network))
    scores = [torch.zeros(len(groups[0][0].idxs)) for groups in choices]
    importance = torch_pruning.importance.GroupTaylorImportance("sum", normalizer=None, multivariable=True)
    for loss in losses:
        torch.autograd.backward(loss)
        for score, groups in zip(scores, choices, strict=True):
            score += sum(importance(group) for group in groups).cpu().square().nan_to_num(0, 0)  # type: ignore[union-attr]
        network.zero_grad()
    for score, groups in zip(scores, choices, strict=True):
        removed = score.argsort(descending=True, stable=True)[_kept(len(score), share) :].tolist()
        for group in groups if removed else ():
            group.prune(removed)
    for first, *others in sharing:  # each layer has been given a copy of its own
        for layer in others:
            layer.weight = first.weight


def _kept(channels: int, share: float) -> int:
    return BLOCK * max(1, round(channels * (1 - share) / BLOCK))


def _groups(network: Detector) -> list[Group]:
    """The sets of layers that must lose the same channels, such as those whose outputs are added."""
    blank = torch.zeros(1, 64, 64, 3, dtype=torch.uint8, device=next(network.parameters()).device)
    graph = torch_pruning.DependencyGraph().build_dependency(network, blank)
    outputs = [layer for layer in _convolutions(network.heads) if layer.bias is not None]
    return list(graph.get_all_groups(ignored_layers=outputs))


def _tied(groups: list[Group]) -> list[list[Group]]:
    """Gather the groups that cut the same filters in the same direction, as those of heads that share theirs do."""
    gathered: list[list[Group]] = []
    for group in groups:
        same = next((each for each in gathered if _cuts(each[0]) & _cuts(group)), None)
        if same:
            same.append(group)
        else:
            gathered.append([group])
    return gathered


def _cuts(group: Group) -> set[tuple[int, object]]:
    return {(id(cut.layer.weight), cut.handler) for cut, _ in group if isinstance(cut.layer, nn.Conv2d)}


def _layers_by_filters(network: nn.Module) -> list[list[nn.Conv2d]]:
    layers = defaultdict(list)
    for layer in _convolutions(network):
        layers[id(layer.weight)].append(layer)
    return list(layers.values())


def _convolutions(network: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
