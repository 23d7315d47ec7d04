"""The peer's side. It is under the AGPL, so it lives in an environment of its own and is only ever run."""

import json
import os
import shutil
import subprocess
import time
import venv
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from benchmarks.versus.cases import Bench
from defectflow.config.gate import GateParams
from defectflow.data.examples import Example
from defectflow.evaluation.metrics import Metrics
from defectflow.evaluation.predictions import Predictions
from defectflow.evaluation.threshold import fit_threshold
from defectflow.files import staged
from defectflow.results import JsonObject
from defectflow.runtime import Card, Detections, Inspection
from defectflow.runtime.verdict import Signals

PACKAGES = ("ultralytics", "openvino", "nncf", "onnx", "onnxslim", "onnxruntime")
EXPORTS: dict[str, JsonObject] = {
    "ONNX Runtime": {"format": "onnx"},
    "OpenVINO": {"format": "openvino"},
    "OpenVINO int8": {"format": "openvino", "int8": True, "fraction": 0.5},
}
_CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"  # its OpenVINO export fails on a later torch
_OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "CI": "true"}


def install(environment: Path) -> None:
    if not (environment / "bin/yolo").exists():
        venv.create(environment, with_pip=True)
        subprocess.run([environment / "bin/pip", "install", "--constraint", _CONSTRAINTS, *PACKAGES], check=True)


@dataclass(frozen=True)
class Peer:
    bench: Bench
    environment: Path
    model: str
    """An architecture such as `yolo11n.yaml`, which starts from random weights, or a file of weights."""

    def trained(self) -> JsonObject:
        """Train the peer. `seconds` is its whole process, as ours is."""

        def measure() -> JsonObject:
            data = self._data()
            case = self.bench.case
            start = time.monotonic()
            where = {"data": data, "project": str(self._folder), "name": "training"}
            result = self._job("train", model=self.model, imgsz=case.peer_size, **where, **case.peer_budget)
            return result | {"seconds": time.monotonic() - start}

        return self.bench.kept("peer", measure)

    def export(self, name: str) -> str:
        size = self.bench.case.peer_size
        settings = {"weights": self.trained()["weights"], "imgsz": size, "data": self._data(), **EXPORTS[name]}
        return str(self.bench.kept(f"peer export {name}", partial(self._job, "export", **settings))["path"])

    def figures(self, name: str) -> JsonObject:
        """Score an export on the test split, by our scorer, with a threshold chosen on validation as ours is."""

        def measure() -> JsonObject:
            dataset = self.bench.dataset
            card = fit_threshold(self._predictions(name, "val"), dataset.split("val"), GateParams()).card
            test = self._predictions(name, "test").with_card(card)
            return Metrics(test.evidence(dataset.split("test"), dataset.good_classes)).headlines()

        return self.bench.kept(f"peer figures {name}", measure)

    def latency(self, name: str, examples: list[Example]) -> list[float]:
        """Return the median and the 95th percentile in ms."""
        return list(np.percentile(self._on_images("latency", name, examples)["seconds"], [50, 95]) * 1000)

    @property
    def _folder(self) -> Path:
        return self.bench.folder / "peer"

    @property
    def _classes(self) -> list[str]:
        return list(self.bench.dataset.summary().classes)

    def _predictions(self, name: str, split: str) -> Predictions:
        examples = self.bench.dataset.split(split)
        good = self.bench.dataset.good_classes
        tables = (
            np.array(rows, np.float32).reshape(-1, 6) for rows in self._on_images("detect", name, examples)["rows"]
        )
        names = np.array(self._classes)
        found = [Detections(t[:, :4], t[:, 4], names[t[:, 5].astype(int)]) for t in tables]
        card = Card(tuple(names), self.bench.case.peer_size, good)
        inspections = [Inspection("OK", each, signals=Signals(each.top_defect(good))) for each in found]
        return Predictions(card, [example.file for example in examples], inspections).with_card(card)

    def _on_images(self, function: str, name: str, examples: list[Example]) -> JsonObject:
        files = [str(example.path) for example in examples]
        return self._job(function, path=self.export(name), imgsz=self.bench.case.peer_size, files=files)

    def _data(self) -> str:
        """The training and validation splits, in the peer's layout."""
        root = self._folder / "data"
        classes = self._classes
        if not root.exists():
            with staged(root) as draft:
                for split in ("train", "val"):
                    (draft / "images" / split).mkdir(parents=True)
                    (draft / "labels" / split).mkdir(parents=True)
                    for index, example in enumerate(self.bench.dataset.split(split)):
                        shutil.copyfile(example.path, draft / f"images/{split}/{index}{example.path.suffix}")
                        (draft / f"labels/{split}/{index}.txt").write_text(_labels(example, classes))
                description = {"path": str(root), "train": "images/train", "val": "images/val", "names": classes}
                (draft / "data.yaml").write_text(json.dumps(description))
        return str(root / "data.yaml")

    def _job(self, function: str, **arguments: Any) -> JsonObject:
        settings = self._folder / "settings"
        (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copyfile(font, settings / "Ultralytics/Arial.ttf")  # or it tries to download one
        question = self._folder / "job.json"
        answer = self._folder / "result.json"
        question.write_text(json.dumps(arguments))
        script = Path(__file__).with_name("peer_job.py")
        variables = os.environ | _OFFLINE | {"YOLO_CONFIG_DIR": str(settings), "OMP_NUM_THREADS": str(os.cpu_count())}
        variables.pop("OPENCV_FOR_THREADS_NUM", None)  # which importing Defectflow has set
        with (self._folder / "log.txt").open("a") as log:
            command = [self.environment / "bin/python", "-P", script, function, question, answer]
            subprocess.run(list(map(str, command)), cwd=self._folder, env=variables, stdout=log, stderr=log, check=True)
        result: JsonObject = json.loads(answer.read_bytes())
        return result


def _labels(example: Example, classes: list[str]) -> str:
    corners = example.boxes.reshape(-1, 2, 2) / (example.width, example.height)
    rows = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]])
    return "".join(
        f"{classes.index(name)} {' '.join(f'{value:.6f}' for value in row)}\n"
        for name, row in zip(example.classes.tolist(), rows, strict=True)
    )
