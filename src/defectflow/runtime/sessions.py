"""ONNX graphs as the functions that an inspector calls."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .heat import HeatNetwork
from .measures import Floats

Network = Callable[[NDArray[np.uint8]], Sequence[Floats]]
"""Maps RGB images [B, H, W, 3] to boxes [B, N, 4] in input pixels and scores [B, N, C].

A network with a frame check also gives features [B, F].
"""


def onnx_network(graph: bytes, threads: int | None = None, *, takes_turns: bool = False) -> Network:
    """Open a detector. One that `takes_turns` with another network frees the cores as soon as it is done."""
    session = _session(graph, threads, takes_turns)
    return lambda images: session.run(None, {"images": images})


def onnx_heat_network(graph: bytes, threads: int | None = None, *, takes_turns: bool = False) -> HeatNetwork:
    """Open a patch network, whose graph names the size that it takes."""
    session = _session(graph, threads, takes_turns)
    _, height, width, _ = session.get_inputs()[0].shape
    return HeatNetwork(lambda images: session.run(None, {"images": images}), (width, height))


def _session(graph: bytes, threads: int | None, takes_turns: bool) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    if takes_turns:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
