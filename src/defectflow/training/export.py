"""From a trained network to a model folder that needs neither torch nor Defectflow."""

import hashlib
import io
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from defectflow import runtime
from defectflow.data.parts import Part
from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.threshold import choose_threshold
from defectflow.evaluation.trial import Trial, latency, plain_trial
from defectflow.files import staged
from defectflow.params import GateParams
from defectflow.runtime import Card, Inspector
from defectflow.runtime.card import NETWORK_FILE
from defectflow.runtime.inspector import Network, onnx_network
from defectflow.training.plan import Course
from defectflow.training.quantise import quantised, weigh

RUNTIME_PACKAGE = "defectflow_runtime"
_REQUIREMENTS = ("numpy", "onnxruntime", "opencv-python-headless")
_PREDICT_SCRIPT = f'''"""Usage: python predict.py IMAGE_OR_FOLDER...   Prints a line of JSON for each image."""

from pathlib import Path

from {RUNTIME_PACKAGE}.script import main

raise SystemExit(main(Path(__file__).parent))
'''


def to_onnx(network: torch.nn.Module, fold: bool = True) -> bytes:
    """For any batch and image size. `fold` moves batch norm into the convolutions."""
    graph = io.BytesIO()
    rows = {0: "batch", 1: "predictions"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes={"images": {0: "batch", 1: "height", 2: "width"}, "boxes": rows, "scores": rows},
            do_constant_folding=fold,
            opset_version=17,
            dynamo=False,  # the tracing exporter is ten times as quick
        )
    return graph.getvalue()


def judged(network: Network, card: Card, validation: Sequence[Part], params: GateParams) -> Trial:
    """The network's trial on `validation`. Its card has the threshold that it earns there."""
    trial = plain_trial(Inspector(card, network), validation)
    evidence = Evidence.gather(validation, card.good_classes, card, trial.inspections)
    threshold = choose_threshold(evidence.top_score, evidence.defective, params)
    return replace(trial, card=replace(card, threshold=threshold.score, threshold_note=threshold.note))


def timed(trial: Trial, network: Network, validation: Sequence[Part], size: int) -> Trial:
    """With the latency of `network`, and its `size` in bytes."""
    return replace(trial, latency_ms=latency(Inspector(trial.card, network), validation), megabytes=size / 1e6)


def best_graph(network: torch.nn.Module, course: Course, params: GateParams) -> tuple[bytes, Trial]:
    """The file to ship, in int8 if that costs nothing, and its trial on the validation split."""
    card, validation = course.plan.card, course.validation
    graph = to_onnx(network)
    trial, note = judged(onnx_network(graph, threads=1), card, validation, params), "train.int8 is off."
    if course.plan.recipe.int8:
        small = quantised(graph, course)
        rival = judged(onnx_network(small, threads=1), replace(card, precision="int8"), validation, params)
        harmless, note = weigh(*(each.evidence(validation, card.good_classes) for each in (trial, rival)))
        if harmless:
            graph, trial = small, rival
    card = replace(trial.card, precision_note=note, sha256=hashlib.sha256(graph).hexdigest())
    on_every_core = onnx_network(graph, torch.get_num_threads())
    return graph, timed(replace(trial, card=card), on_every_core, validation, len(graph))


def write_model(graph: bytes, card: Card, folder: Path) -> None:
    with staged(folder) as draft:
        source = Path(runtime.__file__).parent
        shutil.copytree(source, draft / RUNTIME_PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        (draft / NETWORK_FILE).write_bytes(graph)
        (draft / "predict.py").write_text(_PREDICT_SCRIPT)
        (draft / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in _REQUIREMENTS))
        card.save(draft)
