"""Rewriting an int8 graph's first convolution so that it gives the same numbers in half of the time.

ONNX Runtime's quick int8 convolution needs a multiple of 4 input channels, and an image has 3. So 4 neighbouring
pixels are read as one of 12 channels, and the 2 outputs that they give as one of twice the channels. In the runtime's
memory, where channels come last, neither moves a byte.
"""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_PIXELS = 4  # that are read as one. The runtime pads every image to a multiple of this
_USUAL_STEM = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}


def with_quick_stem(graph: bytes) -> bytes:
    """Rewrite the first convolution of a quantised detector. One of another shape is left as it is."""
    model = onnx.load_from_string(graph)
    nodes = model.graph.node
    stem = next(node for node in nodes if node.op_type == "Conv")
    attributes = {attribute.name: attribute for attribute in stem.attribute}
    after = next(node for node in nodes if stem.output[0] in node.input)
    is_usual = all(attributes[name].ints == usual for name, usual in _USUAL_STEM.items())
    reader = _image_reader(model.graph, stem)
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    is_int8 = dequantised.issuperset(stem.input) and after.op_type == "QuantizeLinear"
    if not (is_usual and is_int8 and reader):
        return graph

    attributes["kernel_shape"].ints[:] = [3, 2]
    attributes["strides"].ints[:] = [2, 1]
    attributes["pads"].ints[:] = [1, 1, 1, 0]
    channels = _widen_constants(model.graph, stem)
    model.graph.node.insert(0, _reshape(model.graph, reader.input[0], "stem/pixels", 3 * _PIXELS))
    reader.input[0] = "stem/pixels"
    _regroup_output(model.graph, after, channels)
    del model.graph.value_info[:]  # shapes that no longer hold
    return bytes(model.SerializeToString())


def _image_reader(graph: onnx.GraphProto, node: onnx.NodeProto) -> onnx.NodeProto | None:
    """Follow a node's input back to the node that reads the images, unless one on the way tells colours apart."""
    producers = {each.output[0]: each for each in graph.node}
    while node.input[0] in producers:
        node = producers[node.input[0]]
        if node.op_type not in ("Transpose", "QuantizeLinear", "DequantizeLinear"):
            return None
    return node


def _widen_constants(graph: onnx.GraphProto, stem: onnx.NodeProto) -> int:
    """Give the stem wider copies of its filters and biases, which others may share. Return the channels it had."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    dequantisers = {node.output[0]: node for node in graph.node}
    channels = len(constants[dequantisers[stem.input[1]].input[0]])
    for place, name in enumerate(stem.input[1:], 1):
        sources = dequantisers[name].input
        copies = [f"stem/{source}" for source in sources]
        for source, copy in zip(sources, copies, strict=True):
            values = constants[source]
            wider = _widened_filters(values) if values.ndim == 4 else np.tile(values, 2)
            graph.initializer.append(numpy_helper.from_array(wider, copy))
        stem.input[place] = f"stem/{name}"
        graph.node.insert(0, helper.make_node("DequantizeLinear", copies, [stem.input[place]], axis=0))
    return channels


def _widened_filters(filters: NDArray[np.int8]) -> NDArray[np.int8]:
    """Turn filters [C, 3, 3, 3] into [2 C, 12, 3, 2], which read a group of pixels and the group to its left."""
    row = np.zeros((2, *filters.shape[:3], 2 * _PIXELS), filters.dtype)
    row[0, ..., 3:6] = filters
    row[1, ..., 5:8] = filters
    by_group = row.reshape(-1, 3, 3, 2, _PIXELS)  # filter, colour, y, group, pixel
    return by_group.transpose(0, 4, 1, 2, 3).reshape(-1, 3 * _PIXELS, 3, 2)


def _regroup_output(graph: onnx.GraphProto, quantiser: onnx.NodeProto, channels: int) -> None:
    result = quantiser.output[0]
    quantiser.output[0] = "stem/pairs"
    steps = [
        helper.make_node("Transpose", ["stem/pairs"], ["stem/pairs_last"], perm=[0, 2, 3, 1]),
        _reshape(graph, "stem/pairs_last", "stem/single_last", channels),
        helper.make_node("Transpose", ["stem/single_last"], [result], perm=[0, 3, 1, 2]),
    ]
    for position, node in enumerate(steps, list(graph.node).index(quantiser) + 1):
        graph.node.insert(position, node)


def _reshape(graph: onnx.GraphProto, source: str, result: str, channels: int) -> onnx.NodeProto:
    """Make a node that gives [B, H, W, C] this many channels, at the cost or gain of its width."""
    shape = f"{result}/shape"
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, channels], np.int64), shape))
    return helper.make_node("Reshape", [source, shape], [result])
