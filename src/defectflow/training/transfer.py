"""Fitting a trained network's weights into another plan's network, by name and shape."""

from collections.abc import Sequence
from dataclasses import replace

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from defectflow.errors import InputError
from defectflow.models.build import TrainableNetwork
from defectflow.models.detector import STRIDES
from defectflow.training.parent import Parent
from defectflow.training.plan import Plan
from defectflow.training.pruning import prune

Weights = dict[str, Tensor]
_BACKBONE = "backbone."
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_REFINING_RATE = 0.2  # of train.learning_rate. The full rate first undoes much of what the parent has learned


def fits(parent: Parent, plan: Plan) -> bool:
    """Tell whether the parent's backbone is the planned one, as far down as both go. The rest is of no use without."""
    trained = _backbone(_load(parent))
    planned = _backbone(_sized_as(parent, plan).state_dict())
    shorter = min(trained, planned, key=len)
    return all(name in trained and name in planned and trained[name].shape == planned[name].shape for name in shorter)


def rate_share(parent: Parent, plan: Plan) -> float:
    """Choose the share of the learning rate: a small one, unless a class or a layer must be learned from nothing.

    So must much of a network that is about to be pruned.
    """
    if plan.recipe.prune and not parent.prune:
        return 1.0
    trained = _load(parent)
    by_class = _class_blocks(plan)
    has_every_layer = all(
        name in trained and (name in by_class or trained[name].shape == own.shape)
        for name, own in _learned(_sized_as(parent, plan)).items()
    )
    has_every_level = set(plan.recipe.strides or STRIDES) <= set(parent.strides)
    return _REFINING_RATE if has_every_layer and has_every_level and all(parent.sources.values()) else 1.0


def at_rate(plan: Plan, share: float) -> Plan:
    """Return the plan with a share of its learning rate."""
    return replace(plan, recipe=plan.recipe.model_copy(update={"learning_rate": share * plan.recipe.learning_rate}))


def inherited_network(parent: Parent, plan: Plan) -> TrainableNetwork:
    """Make the planned network with all of the parent's weights that fit it. The others start as they always do."""
    trained = _load(parent)
    empty = _empty_network(plan)
    has_whole_backbone = _backbone(empty.state_dict()).keys() <= trained.keys()
    network = plan.network("random" if has_whole_backbone else "pretrained")
    network.backbone.random_because = None
    if parent.prune:
        prune(network, plan)
    trained = _with_levels_moved(trained, parent.strides, plan.recipe.strides or STRIDES, network)
    class_blocks = _class_blocks(plan)
    with torch.no_grad():
        for name, own in _learned(network).items():
            if name not in trained:
                continue
            if name in class_blocks:
                _copy_by_class(trained[name], own, class_blocks[name], parent, plan.card.classes)
            elif trained[name].shape == own.shape:
                own.copy_(trained[name])
    return network


def _load(parent: Parent) -> Weights:
    try:
        return safetensors.torch.load_file(parent.weights)
    except (OSError, SafetensorError) as error:
        raise InputError(f"The weights that training should go on from cannot be read: {error}") from error


def _empty_network(plan: Plan) -> TrainableNetwork:
    with torch.device("meta"):
        return plan.network("random")


def _sized_as(parent: Parent, plan: Plan) -> TrainableNetwork:
    """The planned network for its layers' sizes alone: pruned already if the parent is."""
    if not parent.prune:
        return _empty_network(plan)
    network = plan.network("random")
    prune(network, plan)
    return network


def _backbone(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if name.startswith(_BACKBONE)}


def _learned(network: nn.Module) -> Weights:
    """The tensors that training changes. Others, such as anchors, belong to the plan."""
    statistics = {name: buffer for name, buffer in network.named_buffers() if name.endswith(_STATISTICS)}
    return dict(network.named_parameters(remove_duplicate=False)) | statistics


def _with_levels_moved(trained: Weights, then: Sequence[int], now: Sequence[int], network: nn.Module) -> Weights:
    """Renumber the modules that there is one of for each stride, so that each stays with its stride."""
    if then[0] == now[0]:
        return trained
    moved = dict(trained)
    for prefix, module in network.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == len(now) and not prefix.startswith(_BACKBONE):
            for name in (name for name in trained if name.startswith(f"{prefix}.")):
                moved.pop(name, None)
            for stride in set(then) & set(now):
                old = f"{prefix}.{then.index(stride)}."
                new = f"{prefix}.{now.index(stride)}."
                moved |= {new + name.removeprefix(old): trained[name] for name in trained if name.startswith(old)}
    return moved


def _class_blocks(plan: Plan) -> dict[str, int]:
    """Find the tensors that grow with the classes, each with its rows for a class: one, or one for each anchor."""
    one_more = replace(plan, card=replace(plan.card, classes=(*plan.card.classes, "")))
    own, grown = (_learned(_empty_network(each)) for each in (plan, one_more))
    return {name: len(grown[name]) - len(own[name]) for name in own if grown[name].shape[:1] != own[name].shape[:1]}


def _copy_by_class(trained: Tensor, own: Tensor, blocks: int, parent: Parent, classes: Sequence[str]) -> None:
    """Copy an output layer. Each of its `blocks` has some rows that all classes share, and then a row for each."""
    shared = len(own) // blocks - len(classes)
    if trained.shape != (blocks * (shared + len(parent.classes)), *own.shape[1:]):
        return
    old = torch.unflatten(trained, 0, (blocks, -1))
    new = torch.unflatten(own, 0, (blocks, -1))
    new[:, :shared] = old[:, :shared]
    for row, name in enumerate(classes, shared):
        sources = [shared + parent.classes.index(source) for source in parent.sources[name]]
        if sources:
            new[:, row] = old[:, sources].mean(1)
