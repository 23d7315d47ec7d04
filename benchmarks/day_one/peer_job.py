"""Runs in the peer's environment. Usage: python peer_job.py fit|judge QUESTION.json ANSWER.json"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def fit(good: str, ratio: float, at_random: bool, folder: str) -> dict[str, Any]:
    """Fit PatchCore on a folder of good parts, and export it. Its post-processor would clamp the scores.

    A bank that is drawn `at_random` has the coreset's size, and so its latency, but not its accuracy.
    """
    import torch
    from anomalib.data import Folder
    from anomalib.engine import Engine
    from anomalib.models import Patchcore
    from anomalib.models.components import KCenterGreedy

    if at_random:
        KCenterGreedy.select_coreset_idxs = lambda self: torch.randperm(len(self.embedding))[: self.coreset_size]
    start = time.monotonic()
    data = Folder("case", good, num_workers=0, test_split_mode="none", val_split_mode="none")
    model = Patchcore("resnet18", coreset_sampling_ratio=ratio, post_processor=False, evaluator=False, visualizer=False)
    engine = Engine(default_root_dir=folder, accelerator="cpu", limit_val_batches=0, logger=False)
    engine.fit(model, datamodule=data)
    seconds = time.monotonic() - start
    exports = {kind: str(engine.export(model, kind, Path(folder, kind))) for kind in ("onnx", "openvino")}
    return {"seconds": seconds, "exports": exports}


def judge(path: str, files: list[str], threads: int) -> dict[str, list[float]]:
    """Score each file and time it, with the bare runtime, which is quicker than the peer's own inferencer."""
    import cv2
    import numpy as np

    score: Callable[[Any], Any]
    if path.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        score = lambda image: session.run(["pred_score"], {"input": image})[0]  # noqa: E731
    else:
        import openvino

        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": threads})
        score = lambda image: compiled(image)["pred_score"]  # noqa: E731
    scores = []
    seconds = []
    for file in [files[0], *files]:  # the first call warms the runtime up
        start = time.perf_counter()
        image = cv2.dnn.blobFromImage(np.asarray(cv2.imread(file)), 1 / 255, swapRB=True)
        scores.append(float(np.ravel(score(image))[0]))
        seconds.append(time.perf_counter() - start)
    return {"scores": scores[1:], "seconds": seconds[1:]}


if __name__ == "__main__":
    function, question, answer = sys.argv[1:]
    functions: dict[str, Callable[..., object]] = {"fit": fit, "judge": judge}
    result = functions[function](**json.loads(Path(question).read_bytes()))
    Path(answer).write_text(json.dumps(result))
