"""The network in int8, and whether that may ship."""

import re
from collections.abc import Iterator
from itertools import islice

import onnx

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.export.int8 import in_int8
from defectflow.runtime.images import Pixels
from defectflow.training.batches import Batches
from defectflow.training.plan import TrainingData

MAX_MAP50_COST = 0.005
_CALIBRATION_BATCHES = 4
_CALIBRATION_CANVASES = 32
_OUTPUT = re.compile(r"/heads\.\d+/(?!\w+/\w+\.0/)")  # all of a head but the first layers of its branches


def _training_crops(training_data: TrainingData) -> Iterator[Pixels]:
    """A few canvases of crops, as the network has learned from them."""
    plan = training_data.plan
    batches = Batches(training_data.training, plan, 0)
    requests = plan.sampler(training_data.training).requests(epoch=0, alarms={})
    for request in islice(requests, _CALIBRATION_BATCHES):
        images, _ = batches[request][0]
        yield from images.numpy()


def quantised(graph: bytes, training_data: TrainingData) -> bytes:
    """Quantise a graph to int8. Each head's last convolution and the decoding of boxes stay in float."""
    model = onnx.load_from_string(graph)
    layers = [node.name for node in model.graph.node if not _OUTPUT.match(node.name)]
    return in_int8(
        model, layers, ["Conv", "Relu", "Add", "Resize"], islice(_training_crops(training_data), _CALIBRATION_CANVASES)
    )


def compare_precisions(exact: Evidence, small: Evidence) -> tuple[bool, str]:
    """Decide whether int8 may ship, and say why. Each model is scored at its own threshold."""
    cost = (Metrics(exact).map50 or 0) - (Metrics(small).map50 or 0)
    escapes = int((small.escaped & ~exact.escaped).sum())
    harmless = cost < MAX_MAP50_COST and not escapes
    return harmless, (
        f"On validation, int8 changes mAP50 by {-cost:+.4f} and lets {escapes} other defective images escape. "
        f"It ships only if it costs under {MAX_MAP50_COST} and adds no escape."
    )
