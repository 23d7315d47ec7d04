"""The network in int8, and whether that may ship."""

import re
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from defectflow.evaluation.evidence import Evidence
from defectflow.evaluation.metrics import Metrics
from defectflow.training.batches import Batches
from defectflow.training.plan import TrainingData

MAX_MAP50_COST = 0.005
_CALIBRATION_BATCHES = 4
_OUTPUT = re.compile(r"/heads\.\d+/(?!\w+/\w+\.0/)")  # all of a head but the first layers of its branches


class _Calibration:
    """Training crops, as the network has learned from them."""

    def __init__(self, training_data: TrainingData) -> None:
        plan = training_data.plan
        batches = Batches(training_data.training, plan, 0)
        requests = plan.sampler(training_data.training).requests(epoch=0, alarms={})
        first_batches = (batches[request][0] for request in islice(requests, _CALIBRATION_BATCHES))
        self._inputs = ({"images": image.numpy()[None]} for images, _ in first_batches for image in images)

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._inputs, None)


def quantised(graph: bytes, training_data: TrainingData) -> bytes:
    """Quantise a graph to int8. Each head's last convolution and the decoding of boxes stay in float."""
    model = onnx.load_from_string(graph)
    layers = [node.name for node in model.graph.node if not _OUTPUT.match(node.name)]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _Calibration(training_data),
            op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,  # or sums overflow on a CPU without VNNI, which would not give the gate's results
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()


def compare_precisions(exact: Evidence, small: Evidence) -> tuple[bool, str]:
    """Decide whether int8 may ship, and say why. Each model is scored at its own threshold."""
    cost = (Metrics(exact).map50 or 0) - (Metrics(small).map50 or 0)
    escapes = int((small.escaped & ~exact.escaped).sum())
    harmless = cost < MAX_MAP50_COST and not escapes
    return harmless, (
        f"On validation, int8 changes mAP50 by {-cost:+.4f} and lets {escapes} other defective images escape. "
        f"It ships only if it costs under {MAX_MAP50_COST} and adds no escape."
    )
