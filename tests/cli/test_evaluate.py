import csv
from pathlib import Path

import pytest

from defectflow.cli.main import app
from defectflow.config.data import DataParams
from defectflow.data.learned import Learned
from defectflow.errors import InputError
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from tests.audit.lots import audited, detection, model_with, read_lot, results_file, write_lot
from tests.cli.commands import defectflow
from tests.making import contents, write, write_voc

HOSTILE = "=<img src=x onerror=alert(1)>"


def test_it_counts_what_predict_says_and_changes_no_input(tmp_path):
    model = model_with(tmp_path / "model")
    lot = tmp_path / "lot"
    labels = write_lot(lot, None, caught=4, escape=1, passed=3, alarm=2)
    write_voc(lot, {stem: [("Beule", *boxes[0][1:])] for stem, boxes in labels.items() if boxes})
    Learned.of([], DataParams(classes={"beule": "dent", "riss": "crack"})).save(model)
    write(model / "defectflow_runtime/__init__.py", "raise SystemExit('the folder was executed')")
    before = contents(tmp_path)

    result = defectflow(lot, "evaluate", model, ".", "--set", "data.unlabelled=good", "--json").json
    assert (result["test"]["escape_rate"], result["test"]["overkill_rate"]) == (0.2, 0.4)
    assert result["test"]["ap50"].keys() == {"dent"} and result["learned"] == []
    assert "riss" not in str(result["findings"]) and "5 images have no label" in result["notes"][0]
    written = {Path(result[key]).name for key in ("report", "table")}
    assert {file: data for file, data in contents(tmp_path).items() if file not in written} == before
    with Path(result["table"]).open(encoding="utf-8-sig") as table:
        verdicts = {row["file"]: row["verdict"] for row in csv.DictReader(table)}
    predicted = defectflow(lot, "predict", model, ".", "--json").lines
    assert verdicts == {line["file"]: line["verdict"] for line in predicted}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lot", "lot"], "not a model folder"),
        (["model", "lot", "--against", "gone.json"], "gone.json does not exist"),
        (["model", "lot", "--against", "model", "--against-threshold", "0.5"], "its own threshold"),
        (["model", "lot", "--report", "lot/page.html"], "never changed"),
        (["model", "lot", "--set", "rules.review_share=0.1"], "no effect"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, arguments, cause):
    model_with(tmp_path / "model")
    write_lot(tmp_path / "lot", caught=1)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        app(["evaluate", *arguments])


@pytest.mark.slow
def test_the_page_in_a_browser_and_on_paper(tmp_path, page):
    model = model_with(tmp_path / "model", rules=Rules(region=((0, 0), (20, 0), (0, 20))))
    write_lot(tmp_path / "lot", folder=f"{HOSTILE}/", caught=3, escape=11, passed=4, alarm=2)
    other = results_file(tmp_path / "other.json", [detection(0)])
    result = audited(model, read_lot(tmp_path / "lot"), other)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(result.report).as_uri())

    assert page.inner_text("h1") == "It passed 11 of 14 defective parts, and refused 2 of 6 good ones"
    assert Card.load(model).sha256 in page.inner_text("#identity") and str(tmp_path) not in page.content()
    assert "chosen on these very images" in page.inner_text("#other-threshold")
    assert page.locator(".gallery img").count() == 13 and page.locator("#region img").count() == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert HOSTILE in page.inner_text("#parts") and page.locator("img[src=x]").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    with page.expect_download() as download:
        page.click("#download")
    assert Path(download.value.path()).read_text("utf-8") == Path(result.table).read_text("utf-8")
    assert page.pdf().count(b"/Subtype /Image") >= 14
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.slow
def test_it_equals_the_gate_and_knows_what_the_model_learned_from(first_run, model, tmp_path):
    project, run = first_run
    result = defectflow(tmp_path, "evaluate", model, project, "--split", "test", "--json").json
    assert (result["test"], result["learned"]) == (run["test"], [])
    bounds = {check["name"]: check["bound"] for check in run["checks"]}
    assert all(result["bounds"][key] == bounds[key] for key in ("map50", "accuracy", "escape_rate", "overkill_rate"))
    whole = defectflow(tmp_path, "evaluate", model, project / "data", "--json").json
    assert whole["unseen"]["test"] == run["test"]
    assert len(whole["learned"]) == whole["test"]["images"] - run["test"]["images"]
