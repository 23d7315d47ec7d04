"""Each labelling tool's own code reads a handout, and what it writes is read back.

The tools are installed in environments of their own, which are kept if DEFECTFLOW_TOOLS names a folder for them.
"""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from defectflow.data.handout.folder import write_handout
from defectflow.data.handout.items import Item
from defectflow.results.suggestions import Prelabel
from tests.data.labelling import look
from tests.making import picture, write

pytestmark = pytest.mark.slow

PACKAGES = {"labelme": "labelme", "cvat": "datumaro", "label-studio": "label-studio-sdk"}
BOXES = [('a "<b>" & c', 48, 32, 96, 64), ("气孔", 12, 8, 37, 25)]


@pytest.fixture(scope="module", params=PACKAGES)
def tool(request, tmp_path_factory):
    """The tool's name, and the Python that has it."""
    package = PACKAGES[request.param]
    folder = Path(os.environ.get("DEFECTFLOW_TOOLS") or tmp_path_factory.mktemp("tools")) / f"env-{package}"
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder)
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", package], check=True)
    return request.param, python


@pytest.mark.parametrize("work", ["none", "review"])
def test_a_tool_reads_the_pre_labels_and_only_reviewed_ones_come_back(tmp_path, tool, work):
    name, python = tool
    prelabels = tuple(Prelabel(label, tuple(box), 0.5) for label, *box in BOXES)
    items = [
        Item(write(tmp_path / "缺陷 1.v2.jpg", picture(1)), "hard", prelabels=prelabels),
        Item(write(tmp_path / "good.png", picture(2)), "random"),
    ]
    out = tmp_path / "data/batch"
    expected = dict(zip(write_handout(out, items, ["crack"], name), (BOXES, []), strict=True))
    script = Path(__file__).parent / "tools" / f"use_{name.replace('-', '_')}.py"
    done = subprocess.run([python, "-I", script, out, work], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {file: list(map(tuple, boxes)) for file, boxes in json.loads(done.stdout).items()} == expected

    seen = look(out.parent)
    assert {Path(file).name: boxes for file, boxes in seen.boxes.items()} == (expected if work == "review" else {})
    assert seen.tables.images.rival.isna().all()
    assert not seen.tables.unread.files
