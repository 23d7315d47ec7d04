"""A patch network as an ONNX graph, in float and in int8."""

import io
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization

from defectflow.export.int8 import in_int8
from defectflow.models.patch_network import PatchNetwork
from defectflow.runtime.images import Pixels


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
        return in_int8(path, backbone, ["Conv", "Relu", "Add", "MaxPool"], images)
