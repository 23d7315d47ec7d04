"""What folding batch norm into the convolutions gains.

Usage: python -m benchmarks.folding RECIPE...

ONNX Runtime would fold as it loads, so both graphs run with its optimisations off, on one thread.
"""

import sys
import timeit
from functools import partial

import numpy as np
import onnxruntime
import torch

from defectflow.config.train import TrainParams
from defectflow.export.graph import to_onnx
from defectflow.models.build import build_network


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        recipe = TrainParams.model_validate({"recipe": name})
        size = recipe.input_size or 224
        network = build_network(recipe, 5, "random", size, [(32.0, 32.0)] * 12)
        images = torch.randint(0, 256, (1, size, size, 3), dtype=torch.uint8)
        with torch.no_grad():
            network.train()(images)  # so that the statistics are not the identity
        sessions = [onnxruntime.InferenceSession(to_onnx(network, fold), options) for fold in (False, True)]
        runs = [partial(session.run, ["scores"], {"images": images.numpy()}) for session in sessions]
        before, after = 1000 * np.median([[timeit.timeit(run, number=1) for run in runs] for _ in range(9)], 0)
        print(f"| `{name}` | {size} | {before:.1f} | {after:.1f} | {1 - after / before:.0%} |", flush=True)


if __name__ == "__main__":
    main()
