"""The two files that keep a trained network beyond its export: its weights and its plan. Neither is a pickle."""

import json
from pathlib import Path

import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.models.build import TrainableNetwork
from defectflow.training.plan import Plan

FORMAT = 1


def save_network(network: torch.nn.Module, plan: Plan, weights_file: Path, plan_file: Path) -> None:
    """Write a network's weights as safetensors, and its plan as JSON."""
    weights = {
        name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in network.state_dict().items()
    }
    weights_file.write_bytes(safetensors.torch.save(weights))  # `save_file` would let only its owner read it
    fields = TypeAdapter(Plan).dump_python(plan, mode="json")
    # Of a local file of starting weights, only the name means anything elsewhere.
    settings = fields.pop("recipe") | {"weights": Path(plan.recipe.weights).name}
    stored = {"format": FORMAT, "settings": settings, **fields}
    plan_file.write_text(json.dumps(stored, indent=2) + "\n")


def load_network(weights_file: Path, plan_file: Path) -> tuple[TrainableNetwork, Plan]:
    """Rebuild the network that `save_network` wrote, in evaluation mode. It needs no data and no download."""
    plan = read_plan(plan_file)
    try:
        network = plan.network_with(safetensors.torch.load_file(weights_file))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{weights_file} does not hold the weights for {plan_file}.") from error
    return network.eval(), plan


def read_plan(path: Path) -> Plan:
    """Read a plan that `save_network` wrote. Unknown keys are passed over, and missing ones take their defaults."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= FORMAT:
            settings = {key: value for key, value in stored["settings"].items() if key in TrainParams.model_fields}
            return TypeAdapter(Plan).validate_python(stored | {"recipe": settings})
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a plan: {error!r:.200}") from error
    raise InputError(f"{path} has format {stored['format']}, but this program reads up to {FORMAT}.")
