"""The peer's side. It lives in an environment of its own, and is only ever run."""

import json
import os
import subprocess
import venv
from pathlib import Path

from defectflow.results import JsonObject

_PACKAGE = "anomalib[openvino]==2.9.0"
_VARIABLES = {
    "CI": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    # Its coreset takes a quarter of the time if freed memory stays with the process.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
}


def install(environment: Path) -> None:
    """Make the peer's environment, with the versions of torch and ONNX Runtime that ours has."""
    if not (environment / "bin/anomalib").exists() or not (environment / "bin/onnxruntime_test").exists():
        venv.create(environment, with_pip=True)
        constraints = Path(__file__).parents[2] / "constraints.txt"
        subprocess.run([environment / "bin/pip", "install", "-c", constraints, _PACKAGE, "onnxruntime"], check=True)


def ask(environment: Path, folder: Path, function: str, /, **arguments: object) -> JsonObject:
    """Call a function of `peer_job.py` in the peer's environment. What it prints goes to a log in `folder`."""
    question = folder / "question.json"
    answer = folder / "answer.json"
    question.write_text(json.dumps(arguments, default=str))
    command = [environment / "bin/python", "-P", Path(__file__).with_name("peer_job.py"), function, question, answer]
    with (folder / "peer.log").open("a") as log:
        subprocess.run(
            list(map(str, command)), cwd=folder, env=os.environ | _VARIABLES, stdout=log, stderr=log, check=True
        )
    result: JsonObject = json.loads(answer.read_bytes())
    return result
