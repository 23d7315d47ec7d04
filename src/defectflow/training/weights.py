"""The two files that keep a trained network beyond its export: its weights and its plan. Neither is a pickle."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.models.build import TrainableNetwork
from defectflow.runtime import Card
from defectflow.training.plan import Plan

FORMAT = 1


def save_network(network: torch.nn.Module, plan: Plan, weights_file: Path, plan_file: Path) -> None:
    """Write a network's weights as safetensors, and its plan as JSON."""
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    weights_file.write_bytes(safetensors.torch.save(weights))  # `save_file` would let only its owner read it
    stored = {
        "format": FORMAT,
        # Of a local file of starting weights, only the name means anything elsewhere.
        "settings": plan.recipe.model_dump(mode="json") | {"weights": Path(plan.recipe.weights).name},
        "card": asdict(plan.card),
        "crop": plan.crop,
        "frame": plan.frame,
        "batch_size": plan.batch_size,
        "crops_per_image": plan.crops_per_image,
        "anchors": plan.anchors,
    }
    plan_file.write_text(json.dumps(stored, indent=2) + "\n")


def load_network(weights_file: Path, plan_file: Path) -> tuple[TrainableNetwork, Plan]:
    """Rebuild the network that `save_network` wrote, in evaluation mode. It needs no data and no download."""
    plan = _read_plan(plan_file)
    network = plan.network("random")
    try:
        network.load_state_dict(safetensors.torch.load_file(weights_file))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{weights_file} does not hold the weights for {plan_file}.") from error
    return network.eval(), plan


def _read_plan(path: Path) -> Plan:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= FORMAT:
            return Plan(
                recipe=TrainParams.model_validate(stored["settings"]),
                card=Card.from_fields(stored["card"]),
                crop=tuple(stored["crop"]),
                frame=tuple(stored["frame"]),
                batch_size=stored["batch_size"],
                crops_per_image=stored["crops_per_image"],
                anchors=[tuple(anchor) for anchor in stored["anchors"]],
            )
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a plan: {error!r:.200}") from error
    raise InputError(f"{path} has format {stored['format']}, but this program reads up to {FORMAT}.")
