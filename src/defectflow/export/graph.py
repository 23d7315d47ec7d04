"""A trained network as an ONNX graph."""

import io
import warnings

import torch


def to_onnx(network: torch.nn.Module, fold: bool = True) -> bytes:
    """Export a network for any batch and image size. `fold` moves batch norm into the convolutions."""
    graph = io.BytesIO()
    rows = {0: "batch", 1: "predictions"}
    axes = {
        "images": {0: "batch", 1: "height", 2: "width"},
        "boxes": rows,
        "scores": rows,
        "features": {0: "batch"},
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["boxes", "scores", "features"],
            dynamic_axes=axes,
            do_constant_folding=fold,
            opset_version=17,
            dynamo=False,  # the tracing exporter is ten times as quick
        )
    return graph.getvalue()
