"""One job of the peer, run by the Python of its own environment. It calls only the peer's documented interface.

Usage: python peer_job.py FUNCTION ARGUMENTS.json RESULT.json
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import torch
from ultralytics import YOLO


def train(model: str, **settings: Any) -> dict[str, str | int]:
    peer = YOLO(model)
    epochs = set()
    peer.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(os.cpu_count() or 1))  # or it takes one
    peer.add_callback("on_train_epoch_end", lambda trainer: epochs.add(trainer.epoch))
    peer.train(device="cpu", cache="ram", plots=False, exist_ok=True, **settings)
    return {"weights": str(peer.trainer.best), "epochs": len(epochs)}


def export(weights: str, **settings: Any) -> dict[str, str]:
    return {"path": str(YOLO(weights).export(device="cpu", **settings))}


def detect(path: str, imgsz: int, files: list[str]) -> dict[str, list[list[list[float]]]]:
    """Return for each file the rows of x0, y0, x1, y1, score and class, down to the score that mAP uses."""
    peer = YOLO(path, task="detect")
    found = (peer.predict(cv2.imread(file), imgsz=imgsz, conf=0.001, verbose=False)[0] for file in files)
    return {"rows": [result.boxes.data.tolist() for result in found]}


def latency(path: str, imgsz: int, files: list[str]) -> dict[str, list[float]]:
    """Time the way from each file to whether anything was found in it."""
    peer = YOLO(path, task="detect")
    seconds = []
    for file in [*files[:10], *files]:
        start = time.perf_counter()
        len(peer.predict(cv2.imread(file), imgsz=imgsz, verbose=False)[0].boxes)
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds[-len(files) :]}


if __name__ == "__main__":
    function, arguments, result = sys.argv[1:]
    Path(result).write_text(json.dumps(globals()[function](**json.loads(Path(arguments).read_bytes()))))
