import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.commands import execute

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_plain_install_from_git_runs_outside_the_checkout_and_its_model_runs_without_it(tmp_path):
    def environment(name, *requirements):
        subprocess.run([sys.executable, "-m", "venv", tmp_path / name], check=True)
        subprocess.run([tmp_path / name / "bin/pip", "install", "--quiet", *requirements], check=True)
        return tmp_path / name / "bin"

    command = environment("office", "--constraint", ROOT / "constraints.txt", f"git+{ROOT.as_uri()}") / "defectflow"
    execute([command, "init", "welds"], tmp_path)
    assert execute([command, "run", "--json", "--set", "train.epochs=10"], tmp_path / "welds").json["version"] == 1
    execute([command, "pull", "../model"], tmp_path / "welds")

    python = environment("line", "--requirement", tmp_path / "model/requirements.txt") / "python"
    alone = execute([python, "model/predict.py", "welds/data"], tmp_path)
    assert alone.lines == execute([command, "predict", "model", "welds/data", "--json"], tmp_path).lines
    assert len(alone.lines) == 600
