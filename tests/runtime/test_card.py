import json
from dataclasses import asdict, replace

import pytest

from defectflow.runtime import Card, ModelError
from tests.making import write

CARD = Card(("dent", "气孔"), 128, window=(0.0, 4095.0), frame_check={"size": [4, 3]}, lineage={"version": 1})
RELEASED = {
    "classes": ["dent", "气孔"],
    "input_size": 320,
    "good_classes": [],
    "threshold": 0.54,
    "threshold_note": "",
    "class_agnostic": False,
    "nms": "hard",
    "nms_iou": 0.5,
    "nms_sigma": 0.5,
    "voting": True,
    "overlap": 64,
    "bits": [8],
    "window": None,
    "precision": "int8",
    "precision_note": "",
    "sha256": "c4",
    "lineage": {"recipe": "default"},
    "format": 1,
}
"""A card as 0.1.0 wrote it."""


def stored(folder):
    CARD.save(folder)
    return json.loads((folder / "card.json").read_bytes())


def load(folder, fields):
    write(folder / "card.json", json.dumps(fields))
    return Card.load(folder)


def test_a_card_survives_another_layout_of_its_json(tmp_path):
    fields = dict(reversed(stored(tmp_path).items()))
    write(tmp_path / "card.json", json.dumps(fields, indent=8).replace("\n", "\r\n").encode("utf-8-sig"))
    assert Card.load(tmp_path) == CARD


@pytest.mark.parametrize(
    "edit",
    [
        {"threshold": 0.99},
        {"good_classes": ["dent"]},
        {"classes": ["气孔", "dent"]},
        {"frame_check": None},
        {"lineage": {"version": 2}},
    ],
)
def test_an_edited_card_is_refused(tmp_path, edit):
    with pytest.raises(ModelError, match="does not match its checksum"):
        load(tmp_path, stored(tmp_path) | edit)


def test_no_field_can_be_left_out(tmp_path):
    for fields in (stored(tmp_path), RELEASED):
        for missing in fields:
            with pytest.raises(ModelError, match="damaged"):
                load(tmp_path, {key: value for key, value in fields.items() if key != missing})


def test_a_card_cannot_shed_its_checksum_by_claiming_the_first_format(tmp_path):
    fields = stored(tmp_path) | {"threshold": 0.99, "format": 1}
    with pytest.raises(ModelError, match="checksum"):
        load(tmp_path, fields)
    write(tmp_path / "defectflow_runtime/verdict.py", "")
    with pytest.raises(ModelError, match="claims format 1"):
        load(tmp_path, {key: fields[key] for key in RELEASED})


@pytest.mark.parametrize(
    ("key", "values"),
    {
        "classes": ["dent", [], [1], ["a", "a"]],
        "good_classes": ["dent", None],
        "input_size": ["320", 320.5, 0, True, 10**9],
        "threshold": ["0.5", True, 1.5, float("nan")],
        "nms": ["soft", None],
        "nms_iou": [-1, [0.5]],
        "nms_sigma": [0, float("inf"), 10**400],
        "voting": ["false", 0],
        "overlap": [-1, "64"],
        "bits": [8, []],
        "window": [[0], [0, "9"], [9, 0]],
        "lineage": [[], None],
        "format": [0, "1", True, 1.5, 3],
        "treshold": [0.5],
    }.items(),
)
def test_a_mistyped_field_is_named(tmp_path, key, values):
    for value in values:
        with pytest.raises(ModelError) as refusal:
            load(tmp_path, RELEASED | {key: value})
        assert key in str(refusal.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize("text", ["", "[]", "null", "[" * 100_000, b"\xff\x00\x01"], ids=range(5))
def test_a_file_that_is_no_card_is_refused(tmp_path, text):
    write(tmp_path / "card.json", text)
    with pytest.raises(ModelError, match="damaged"):
        Card.load(tmp_path)


def test_a_card_of_the_first_format_is_written_as_its_own_runtime_reads_it(tmp_path):
    card = load(tmp_path, RELEASED)
    assert card.frame_check is None and Card.from_fields(json.loads(json.dumps(asdict(card)))) == card
    card.save(tmp_path)
    assert (tmp_path / "card.json").read_bytes().decode() == json.dumps(RELEASED, indent=2, ensure_ascii=False) + "\n"
    with pytest.raises(ValueError, match="frame_check"):
        replace(card, frame_check={}).save(tmp_path)
