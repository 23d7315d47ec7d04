"""Calling the `defectflow` command as a user would."""

import json
import subprocess
import sys
from pathlib import Path

from defectflow.results import JsonObject


def defectflow(folder: Path, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", "defectflow", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 3):
        raise SystemExit(f"{arguments} ended with {done.returncode}.")
    return done.stdout


def overrides(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def run(project: Path, *settings: str) -> JsonObject:
    result: JsonObject = json.loads(defectflow(project, "run", "--json", *overrides(*settings)))
    return result
