import json
from dataclasses import replace

import numpy as np
import pytest

from defectflow.config.data import DataParams
from defectflow.data.coco_results import read_results
from defectflow.data.learned import Learned
from defectflow.data.renaming import Renaming
from defectflow.errors import InputError
from defectflow.evaluation.contest import standing
from defectflow.evaluation.rival import tool_predictions
from defectflow.runtime.rules import Rules
from tests.audit.lots import KINDS, audited, detection, model_with, read_lot, results_file, write_lot
from tests.making import evidence, part, picture, write, write_coco, write_voc


@pytest.fixture(scope="module")
def lot(tmp_path_factory):
    root = tmp_path_factory.mktemp("lot")
    write_lot(root, caught=12, escape=10, passed=20)
    return read_lot(root)


@pytest.fixture
def model(tmp_path):
    return model_with(tmp_path / "model")


def stems(lot, *kinds):
    return [each.path.stem for each in lot.examples if each.path.stem.startswith(kinds)]


@pytest.mark.parametrize(
    ("threshold", "answer"), [(0.95, "better"), (0.43, "worse"), (0.5, "not enough evidence")], ids=str
)
def test_against_a_model_folder(model, lot, tmp_path, threshold, answer):
    against = audited(model, lot, model_with(tmp_path / "other", threshold=threshold)).against
    assert (against.answer, against.more_images) == (answer, None)
    assert "ships with" in against.threshold_note


def test_images_that_either_learned_from_are_not_compared(model, lot, tmp_path):
    other = model_with(tmp_path / "other", threshold=0.43)
    escapes = [each.digest for each in lot.examples if "escape" in each.file]
    Learned.of(escapes[:8], DataParams()).save(other)
    against = audited(model, lot, other).against
    assert (against.answer, against.own_figures.test.images) == ("not enough evidence", 34)
    assert 60 <= against.more_images <= 120  # two differences now, and the sign test needs seven
    Learned.of([each.digest for each in lot.examples], DataParams()).save(model)
    assert audited(model, lot, other).against.own_figures is None


def test_a_model_neither_beats_its_own_detections_nor_loses_to_them(model, lot, tmp_path):
    rows = [detection(stem, KINDS[kind][1] / 255) for kind in ("caught", "escape") for stem in stems(lot, kind)]
    whole = audited(model, lot, results_file(tmp_path / "whole.json", rows)).against
    assert whole.answer == "not enough evidence" and "chosen on these very images" in whole.threshold_note
    assert (whole.own_figures.counts.escapes, whole.other_figures.counts.escapes) == (10, 0)
    assert audited(model, lot, tmp_path / "whole.json", threshold=0.4).against.answer == "worse"
    listed = results_file(tmp_path / "listed.json", rows[:12])
    assert audited(model, lot, listed).against.answer == "not enough evidence"


def test_boxes_decide_where_verdicts_do_not(model, lot, tmp_path):
    rows = [detection(stem, bbox=(20, 20, 8, 8)) for stem in stems(lot, "caught")]
    against = audited(model, lot, results_file(tmp_path / "other.json", rows)).against
    assert against.answer == "better" and "locates defects better" in against.reasons[0]
    assert "in only 0 of 12 images" in against.reasons[-2] and "no row for 10 of the defective" in against.reasons[-1]


def test_a_share_is_no_threshold_for_percentages(model, lot, tmp_path):
    other = results_file(tmp_path / "other.json", [detection(0, 90)])
    with pytest.raises(InputError, match="Did you mean 40"):
        audited(model, lot, other, threshold=0.4)


def test_a_model_cannot_win_by_asking_a_person_about_everything(model, lot, tmp_path):
    asking = model_with(tmp_path / "asking", threshold=1.0, review_from=0.01, rules=Rules(review_share=0.05))
    result = audited(asking, lot, model)
    assert result.against.answer != "better" and result.against.own_figures.counts.false_alarms == 20
    assert "left 100.0% of the images to a person" in " ".join(result.notes)


def test_the_answer_tells_when_the_other_refuses_the_frames(model, lot, tmp_path):
    against = audited(model, lot, model_with(tmp_path / "other", bits=(16,))).against
    assert "Images refused with ERROR: 0 against 42." in against.reasons


def test_a_model_that_knows_the_classes_by_other_names_is_pointed_out(model, lot, tmp_path):
    against = audited(model, lot, model_with(tmp_path / "other", classes=("Beule",))).against
    assert "never learned dent" in against.reasons[-1]


def test_equal_models_are_seldom_told_apart():
    parts = [part([("dent", 0, 0, 9, 9)] * (row % 2), str(row)) for row in range(120)]
    random = np.random.default_rng(0)

    def noisy():
        scores = random.normal(0.35 + 0.3 * (np.arange(120) % 2), 0.15).clip(0.01, 1)
        return evidence(parts, [[("dent", 0, 0, 9, 9, score)] for score in scores])

    answers = [standing([noisy()], noisy(), 1).answer for _ in range(20)]
    assert answers.count("not enough evidence") >= 18


LABELS = {f"{row + 7:04}": [("dent" if row % 2 else "crack", 4 * row, 0, 4 * row + 4, 20)] for row in range(12)}


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Lots whose file names are numbers, but not their COCO ids."""
    lots = {}
    for writer in (write_coco, write_voc):
        root = tmp_path_factory.mktemp("numbered")
        for stem in LABELS:
            write(root / f"images/{stem}.png", picture(int(stem)))
        writer(root, LABELS)
        lots[writer] = read_lot(root)
    return lots


def perfect(image=lambda row, stem: row, category=["crack", "dent"].index, **more):
    return [
        detection(image(row, stem), 0.9, category(name), (x0, y0, x1 - x0, y1 - y0)) | more
        for row, (stem, [(name, x0, y0, x1, y1)]) in enumerate(LABELS.items())
    ]


def reshaped(change):
    return [row | {"bbox": change(*row["bbox"])} for row in perfect()]


def understood(lot, path):
    tool = tool_predictions(read_results(path), lot, Rules(), Renaming({}))
    return {
        file[7:-4]: [(name, *box) for name, box in zip(found.classes, found.boxes.tolist(), strict=True)]
        for file, found in zip(
            tool.predictions.files, (each.detections for each in tool.predictions.inspections), strict=True
        )
    }


SAVED = {
    "the lot's ids": (write_coco, perfect()),
    "ids as text": (write_coco, perfect(lambda row, _: f"{row}.0")),
    "names as numbers": (write_coco, perfect(lambda _, stem: int(stem))),
    "Windows paths": (write_voc, perfect(lambda _, stem: f"D:\\old\\{stem}.PNG", str.upper)),
    "file_name beside a foreign id": (write_voc, [r | {"file_name": f"{r['image_id'] + 7:04}.png"} for r in perfect()]),
    "the ids of convert": (write_voc, perfect(lambda row, _: row + 1, ["", "crack", "dent"].index)),
    "classes in another order": (write_coco, perfect(category=["dent", "crack"].index)),
    "classes from 1": (write_coco, perfect(category=["", "crack", "dent"].index)),
    "one name of the lot's": (write_coco, perfect(category={"dent": "Dent", "crack": "Riss"}.get)),
    "percentages": (write_coco, perfect(score=90)),
    "no scores": (write_coco, perfect(score=None)),
    "a wrapped list": (write_coco, {"Predictions": perfect()}),
    "a whole file": (
        write_voc,
        {
            "images": [{"id": 100 - row, "file_name": f"{stem}.png"} for row, stem in enumerate(LABELS)],
            "categories": [{"id": 5, "name": "Dent"}, {"id": 6, "name": "crack"}],
            "annotations": perfect(lambda row, _: 100 - row, {"dent": 5, "crack": 6}.get),
        },
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_results_as_tools_save_them(numbered, tmp_path, form):
    writer, document = SAVED[form]
    path = write(tmp_path / "results.json", json.dumps(document).encode("utf-8-sig"))
    assert understood(numbered[writer], path) == LABELS


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (perfect(lambda row, _: row + 500), "cannot be found"),
        (perfect(bbox=[0.1, 0.1, 0.2, 0.2]), "fractions"),
        (perfect(bbox=[60, 30, 90, 60]), "two corners"),
        (perfect(bbox=[500, 500, 20, 20]), "resized"),
        (reshaped(lambda *box: [side / 2 for side in box]), "from resized images"),
        (reshaped(lambda x, y, width, height: [x + width / 2, y + height / 2, width, height]), "centres"),
        (perfect(bbox=[1, 2, 3]), "detection 1: 'bbox'"),
        (perfect(score=float("nan")), "not a number"),
        ([*perfect(), detection(0, None)], "detection 13 has no score"),
        ({"shapes": []}, "no list of detections"),
    ],
)
def test_results_that_would_be_misread_are_refused(numbered, tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        understood(numbered[write_coco], results_file(tmp_path / "results.json", rows))


def test_two_swapped_ids_among_right_ones_are_put_right(tmp_path):
    labels = {f"{row}": [("abcde"[row % 5], row, 0, row + 9, 20)] for row in range(25)}
    for stem in labels:
        write(tmp_path / f"lot/images/{stem}.png", picture(int(stem)))
    write_coco(tmp_path / "lot", labels)
    rows = [detection(row, 0.9, (1, 0, 2, 3, 4)[row % 5], (row, 0, 9, 20)) for row in range(25)]
    assert understood(read_lot(tmp_path / "lot"), results_file(tmp_path / "other.json", rows)) == labels


def test_a_tool_that_says_only_ok_and_ng_is_scored_on_one_class(numbered, tmp_path):
    rows = [*perfect(category=lambda _: "NG"), detection(0, 0.1, "OK")]
    found = understood(numbered[write_coco], results_file(tmp_path / "other.json", rows))
    assert [name for boxes in found.values() for name, *_ in boxes] == ["defect"] * len(LABELS)


def test_a_tool_stops_a_part_on_which_it_misses_a_required_class(numbered, tmp_path):
    lot = replace(numbered[write_coco], good_classes=("dent", "crack"))
    results = read_results(results_file(tmp_path / "other.json", perfect()))
    tool = tool_predictions(results, lot, Rules(required=("dent",)), Renaming({}))
    assert [each.verdict for each in tool.predictions.inspections] == ["NG", "OK"] * 6


def test_results_for_one_split_are_not_held_to_the_others(model, tmp_path):
    labels = write_lot(tmp_path / "lot", None, "train/", escape=2)
    write_coco(tmp_path / "lot", labels | write_lot(tmp_path / "lot", None, "test/", caught=3, passed=2))
    rows = [detection(f"caught{index}") for index in range(3)]
    against = audited(model, read_lot(tmp_path / "lot"), results_file(tmp_path / "other.json", rows)).against
    assert (against.other_figures.test.images, against.other_figures.counts.escapes) == (5, 0)


def test_a_tools_box_that_says_good_is_no_alarm(model, lot, tmp_path):
    rows = [detection(stem, category="OK" if "passed" in stem else "NG") for stem in stems(lot, "")]
    against = audited(model, lot, results_file(tmp_path / "other.json", rows), threshold=0.9).against
    assert (against.answer, against.other_figures.test.accuracy) == ("worse", 1)


def test_good_parts_alone_and_no_threshold_leave_nothing_to_compare(model, tmp_path):
    write_lot(tmp_path / "lot", passed=2)
    against = audited(model, read_lot(tmp_path / "lot"), results_file(tmp_path / "other.json", [detection(0)])).against
    assert "Nothing could be compared" in against.reasons[0]


def test_without_good_parts_a_tool_is_held_to_its_boxes_alone(model, tmp_path):
    write_lot(tmp_path / "lot", caught=12)
    faint = results_file(tmp_path / "other.json", [detection(image, 0.01) for image in range(12)])
    against = audited(model, read_lot(tmp_path / "lot"), faint).against
    assert (against.answer, against.other_figures.test.escape_rate) == ("not enough evidence", None)
    assert "Escapes" not in " ".join(against.reasons) and "escape_rate" not in against.differences
