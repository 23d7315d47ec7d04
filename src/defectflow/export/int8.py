"""The one way in which a network's layers become int8."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from defectflow.runtime.images import Pixels


class _Calibration:
    """Images as ONNX Runtime's quantiser asks for them."""

    def __init__(self, images: Iterable[Pixels]) -> None:
        self._inputs = ({"images": np.ascontiguousarray(image)[None]} for image in images)

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._inputs, None)


def in_int8(model: onnx.ModelProto | Path, layers: list[str], operations: list[str], images: Iterable[Pixels]) -> bytes:
    """Quantise those of the named `layers` that are one of `operations`, for the range of values that `images` give."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _Calibration(images),
            op_types_to_quantize=operations,
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,  # or sums overflow on a CPU without VNNI, which would not give the gate's results
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()
