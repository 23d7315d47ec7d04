"""A patch network as an ONNX graph, in float and in int8."""

import io
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime import quantization

from defectflow.models.patch_network import PatchNetwork
from defectflow.runtime.images import Pixels


class _Calibration:
    def __init__(self, images: Iterable[Pixels]) -> None:
        self._inputs = ({"images": np.ascontiguousarray(image)[None]} for image in images)

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._inputs, None)


def patch_graph(network: PatchNetwork, shape: tuple[int, int]) -> bytes:
    """Export a network for one image of this width and height. The runtime reads the shape from the graph."""
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, shape[1], shape[0], 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["heat", "features"],
            opset_version=17,
            dynamo=False,
        )
    return graph.getvalue()


def quantised_patch_graph(graph: bytes, images: Iterable[Pixels]) -> bytes:
    """Quantise the backbone for the range of values that `images` give, and the product with the bank for any."""
    model = onnx.load_from_string(graph)
    backbone = [node.name for node in model.graph.node if node.name.startswith(("/features/stem", "/features/stages"))]
    bank = [node.name for node in model.graph.node if node.name.startswith("/bank/")]
    # Weights have 7 bits, or sums overflow on a CPU without VNNI, which would not give the gate's results.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_dynamic(model, path, ["MatMul"], True, True, nodes_to_quantize=bank)
        quantization.quantize_static(
            path,
            path,
            _Calibration(images),
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            nodes_to_quantize=backbone,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return path.read_bytes()
