"""Giving a whole network the layer sizes of a pruned one, so that the pruned weights load."""

from collections.abc import Mapping

from torch import Tensor, nn


def take_sizes(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Resize a network's convolutions and batch norms to `weights`, which must then be loaded.

    The sizes are read from the weights, so stored ones do not depend on the rule that pruned them.
    """
    for name, tensor in network.state_dict(keep_vars=True).items():
        if name in weights:
            tensor.data = tensor.new_empty(weights[name].shape)  # in place, so that shared filters stay shared
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.out_channels = len(layer.weight)
            layer.groups = layer.out_channels if layer.groups > 1 else 1
            layer.in_channels = layer.weight.shape[1] * layer.groups
        elif isinstance(layer, nn.BatchNorm2d):
            layer.num_features = len(layer.weight)
