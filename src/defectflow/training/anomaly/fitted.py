"""A fitted patch network's two files: its weights and its plan. Neither is a pickle."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch

from defectflow.files import write_atomically
from defectflow.runtime import Card
from defectflow.training.anomaly.fit import Fit, FitData
from defectflow.training.anomaly.plan import PatchPlan
from defectflow.training.epochs import Epoch

WEIGHTS_FILE = "anomaly.safetensors"
PLAN_FILE = "anomaly.json"


@dataclass(frozen=True)
class FittedModel:
    """A fit's result: what it learned from, and the folder that holds its two files."""

    data: FitData
    folder: Path
    start: str
    """What the backbone started from, in words."""
    epochs: tuple[Epoch, ...] = ()
    """None, since a fit is not validated as it goes."""


def save_fit(fit: Fit, plan: PatchPlan, folder: Path) -> None:
    """Write a network's weights as safetensors, and its plan and held-out logits as JSON."""
    weights = {name: tensor.contiguous() for name, tensor in fit.network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
    write_atomically(folder / PLAN_FILE, json.dumps(asdict(plan) | {"held_out": fit.held_out}, indent=2) + "\n")


def load_fit(folder: Path) -> Fit:
    """Rebuild what `save_fit` wrote. It needs no data and no download."""
    stored = json.loads((folder / PLAN_FILE).read_bytes())
    plan = PatchPlan(Card.from_fields(stored["card"]), tuple(stored["shape"]))
    network = plan.network("random")
    network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
    return Fit(network, stored["held_out"])
