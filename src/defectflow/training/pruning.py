"""Pruning a plan's network, by what its channels add to the loss on some training batches."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from defectflow.data.examples import Example
from defectflow.models.build import TrainableNetwork, build_objective
from defectflow.models.detector import Detector
from defectflow.training.batches import Batches
from defectflow.training.plan import Plan

_BATCHES = 16


def prune(network: TrainableNetwork, plan: Plan, examples: Sequence[Example] = ()) -> None:
    """Remove `train.prune` of a network's channels. Without `examples` to choose them by, only its sizes are right."""
    from defectflow.models.channels import remove_channels  # no other training needs its library

    assert isinstance(network, Detector)
    remove_channels(network, plan.recipe.prune, _losses(network, plan, examples) if examples else ())


def _losses(network: Detector, plan: Plan, examples: Sequence[Example]) -> Iterator[Tensor]:
    device = next(network.parameters()).device
    objective = build_objective(plan.recipe, network, plan.class_weights)
    batches = Batches(examples, plan, 0)
    for request in islice(plan.sampler(examples).requests(epoch=0, alarms={}), _BATCHES):
        images, targets = batches[request][0]
        yield torch.stack(list(objective(images.to(device), targets.to(device)).values())).sum()
