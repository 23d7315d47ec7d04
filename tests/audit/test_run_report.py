"""The report of a run, for each kind of model and for rules, on models that need no training."""

import hashlib
from dataclasses import replace

import lxml.html
import onnx.parser

from defectflow.config.schema import Params
from defectflow.data.dataset import Dataset
from defectflow.data.renaming import Renaming
from defectflow.evaluation.audited import AuditedModel
from defectflow.evaluation.gate import decide
from defectflow.evaluation.predictions import score_models
from defectflow.evaluation.review import review_curve
from defectflow.export.folder import write_model
from defectflow.report.page import Facts, render
from defectflow.report.plots import plots
from defectflow.results.run import Remedy
from defectflow.runtime import Card
from defectflow.runtime.card import ANOMALY, NETWORK_FILE
from defectflow.runtime.rules import Rules
from tests.audit.lots import audited, model_with, read_lot, write_lot
from tests.making import write_coco

HEAT = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 17]>
brightness (uint8[1, 32, 32, 3] images) => (float[1, 32, 32] heat, float[1, 3] features) {
    white = Constant<value = float {255}>()
    levels = Cast<to = 1>(images)
    grey = ReduceMax<axes = [3], keepdims = 0>(levels)
    heat = Div(grey, white)
    features = ReduceMax<axes = [1, 2], keepdims = 0>(levels)
}
""").SerializeToString()
HEAT_SHA256 = hashlib.sha256(HEAT).hexdigest()


def good_parts_model(folder):
    write_model(HEAT, Card((ANOMALY,), 32, kind="good-parts", sha256=HEAT_SHA256), folder)
    return folder


def report(folder, lot, champion=None, **more):
    predicted = [AuditedModel(each, (), Renaming({})).predictions(lot.examples) for each in (folder, champion) if each]
    own, *others = score_models(predicted, lot.examples, (), predicted[0].card.rules)
    other = others[0] if others else None
    decision = decide(own.evidence, None, Params().gate)
    review = review_curve(own.evidence)
    dataset = Dataset(lot.examples, (), [])
    facts = Facts(Params(), dataset, lot.examples, decision, 2, own, other, 1, 1, {"Finished": ""}, folder, review)
    return lxml.html.fromstring(
        render(replace(facts, **more), plots(own.evidence, other and other.evidence, (), review))
    )


def text(page, path="//body"):
    return " ".join(" ".join(page.xpath(f"{path}//text()")).split())


def pictures(page, title):
    """The number of images in each figure of a gallery."""
    figures = page.xpath(f"//h2[starts-with(., '{title}')]/following-sibling::div[1]/figure")
    return [len(figure.findall("img")) for figure in figures]


def test_good_parts_alone(tmp_path):
    write_lot(tmp_path / "lot", passed=12, alarm=1)
    page = report(good_parts_model(tmp_path / "model"), read_lot(tmp_path / "lot"))
    assert "escapes cannot be measured" in text(page, "//header") and "may approve" in text(page, "//header")
    assert "mAP50" not in text(page) and not pictures(page, "Escapes")
    assert pictures(page, "False alarms") == [2] and pictures(page, "Where the model looked") == [2] * 8


def test_a_good_parts_model_beside_a_detector_is_compared_on_verdicts(tmp_path):
    write_lot(tmp_path / "lot", caught=10, passed=10)
    lot = read_lot(tmp_path / "lot")
    detector = model_with(tmp_path / "detector", threshold=0.99)
    model = good_parts_model(tmp_path / "model")
    page = report(model, lot, detector)
    assert "AUROC by image 1.000 1.000" in text(page, "//*[@id='figures']")
    assert [cell.text for cell in page.xpath("//*[@id='confusion']//td[@class='right']")] == ["10", "10"]
    assert "not learned" in text(report(detector, lot, model), "//*[@id='classes']")
    against = audited(model, lot, detector).against
    assert against.answer == "better" and "map50" not in against.differences


def test_an_unknown_defect_gets_a_heat_map_and_its_own_score(tmp_path):
    detector = model_with(tmp_path / "detector", threshold=0.99)
    changes = {"anomaly_size": 32, "anomaly_sha256": HEAT_SHA256, "anomaly_threshold": 0.5}
    card = replace(Card.load(detector), classes=("dent", ANOMALY), **changes)
    write_model((detector / NETWORK_FILE).read_bytes(), card, tmp_path / "model", beside=HEAT)
    write_coco(tmp_path / "lot", write_lot(tmp_path / "lot", None, passed=2))
    write_lot(tmp_path / "lot", None, "ng/", caught=2, escape=1)
    page = report(tmp_path / "model", read_lot(tmp_path / "lot"))
    assert pictures(page, "Where the model looked") == [2, 2] and pictures(page, "Escapes") == [1]
    assert "Labelled defect (no box); top score 0.90" in text(page) and not pictures(page, "Labels that")


def test_rules_review_and_the_remedy(tmp_path):
    write_lot(tmp_path / "lot", caught=3, escape=2, passed=15)
    lot = read_lot(tmp_path / "lot")
    elsewhere = model_with(tmp_path / "region", rules=Rules(region=((20, 20), (30, 20), (30, 30))))
    page = report(elsewhere, lot, remedies=[Remedy("labels", "Mend <b>these</b>.", 0.5, files=["a.png"])])
    assert "Likeliest remedy Mend <b>these</b>." in text(page, "//*[@id='remedies']") and "REVIEW" not in text(page)
    assert text(page, "//*[@id='excused']/tbody") == "dent 0 5 0 3" and len(page.xpath("//*[@id='region']//img")) == 1
    assert pictures(page, "Images with detections that did not count") == [1] * 3

    page = report(model_with(tmp_path / "review", rules=Rules(review_share=0.1), review_from=0.4), lot)
    assert "Left to a person 10.0%" in text(page) and pictures(page, "Left to a person") == [1, 1]
    assert text(page, "//*[@id='review']/tbody").endswith("10.0% 0.0% 0.0%")
