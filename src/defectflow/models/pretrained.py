"""timm's ImageNet classifiers, and the weights that they start from."""

from dataclasses import dataclass
from typing import Any

import huggingface_hub
import timm
from timm.models import load_checkpoint
from torch import nn

from defectflow.errors import InputError, ServiceError
from defectflow.models.layers import ACTIVATIONS

TIMM_NAMES = {
    "mobilenetv4": "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "darknet53": "darknet53.c2ns_in1k",
}
_FILE = "model.safetensors"


@dataclass(frozen=True)
class StartingWeights:
    """Where a backbone's first weights come from."""

    source: str
    """As `train.weights`: "pretrained", "random" or a local file."""
    may_fall_back: bool = False
    """Whether random weights will do if the pretrained ones cannot be downloaded."""


def timm_classifier(backbone: str, activation: str | None) -> Any:
    """Make timm's classifier with random weights, and with its own activation unless another is named."""
    if activation is None:
        return timm.create_model(TIMM_NAMES[backbone])
    return timm.create_model(TIMM_NAMES[backbone], act_layer=ACTIVATIONS[activation])


def load_weights(classifier: nn.Module, backbone: str, weights: StartingWeights) -> str | None:
    """Give a classifier its starting weights. Returns why they stay random, or None if they were loaded."""
    repository = f"timm/{TIMM_NAMES[backbone]}"
    path = weights.source
    if weights.source == "random":
        return "train.weights says so"
    if weights.source == "pretrained":
        try:  # weights that are cached need no connection
            cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
            path = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, _FILE)
        except Exception as error:
            failure = f"the pretrained weights {repository} could not be downloaded ({type(error).__name__})"
            if weights.may_fall_back:
                return failure
            raise ServiceError(
                f"Training cannot start: {failure}. Set train.weights to a local copy of their {_FILE}, "
                "or to 'random' to start without them, which needs far longer training."
            ) from error
    try:
        load_checkpoint(classifier, path)
    except Exception as error:
        raise InputError(f"train.weights: {path} does not hold the weights of {repository}.") from error
    return None
