"""A line's first weeks: good parts alone, then folders of verdicts, then boxes."""

import pytest

from defectflow.runtime import Inspector
from tests.cli.commands import defectflow, sets
from tests.making import voc, write
from tests.plates import SIDE, plate


def add(folder, seeds, defect=None, boxed=False):
    for seed in seeds:
        image, box = plate(seed, defect)
        write(folder / f"{seed}.png", image)
        if boxed:
            write(folder / f"{seed}.xml", voc([(defect, *box)], (SIDE, SIDE)))


@pytest.mark.slow
def test_one_run_serves_a_line_from_its_first_day(tmp_path):
    add(tmp_path / "photos/good", range(150))
    defectflow(tmp_path, "init", "line", "--data", "photos")
    project = tmp_path / "line"

    def run(*settings, code):
        return defectflow(project, "run", "--json", *sets("train.input_size=128", *settings), code=code)

    first = run("train.minutes=1", "train.epochs=3", code=3).json
    assert (first["kind"], first["outcome"]) == ("good-parts", "inconclusive")
    assert first["test"]["map50"] is None and first["test"]["escape_rate"] is None
    assert "fit is reused" in run("train.minutes=1", "train.epochs=3", "gate.max_overkill_rate=0.2", code=3).err
    assert "need boxes" in defectflow(project, "search", "--set", "search.trials=2", code=2).err
    assert "need boxes" in defectflow(project, "ablate", "default", code=2).err

    add(project / "data/ng", range(200, 280), "crack")
    second = run(code=0).json
    assert (second["kind"], second["outcome"], second["test"]["auroc"]) == ("ok-ng", "promoted", 1)

    add(project / "data/ng", range(300, 380), "crack", boxed=True)
    third = run("train.epochs=8", "train.unknown_defects=true", "gate.min_map50=0.1", code=3).json
    assert third["kind"] == "detector" and third["test"]["map50"] > 0.1 and third["compared_with"] == second["version"]
    assert len(defectflow(project, "compare", "--json").json["runs"]) == 4
    defectflow(project, "pull", tmp_path / "model", "--version", str(third["version"]))
    unknown = Inspector.load(tmp_path / "model").inspect(plate(900, "spot")[0], channels="rgb")
    assert unknown.verdict == "NG" and "anomaly" in unknown.detections.classes
