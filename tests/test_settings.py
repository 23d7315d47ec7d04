import re
from pathlib import Path

import pytest

from defectflow.config.loading import flatten, load_params, template
from defectflow.config.schema import Params
from defectflow.config.train import TRAINING_GROUPS, TrainParams
from defectflow.config.train_groups import NmsSettings
from defectflow.errors import InputError
from tests.making import write

ROOT = Path(__file__).parents[1]


def test_the_template_shows_the_real_defaults(tmp_path):
    uncommented = re.sub(r"(?m)^  # ", "  ", template("defectflow"))
    assert load_params(write(tmp_path / "params.yaml", uncommented)) == Params()


def test_the_checkout_and_the_docs_list_every_setting():
    assert (ROOT / "params.yaml").read_text().endswith(template("weld-sample"))
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [key for key in flatten(Params()) if f"`{key}`" not in docs] == []


@pytest.mark.parametrize(
    "content",
    [
        "train:\n  epochs: 10\ndata:\n  unlabelled: good",
        "\ufeff# mine\r\nTrain:\r\n\r\n    Epochs: '10'\r\nDATA:\r\n  unlabelled: Good \r\ngate:\r\n",
        "train.epochs: 010\ndata.unlabelled: good",
        "train:\n  epochs: 10\ndata:\n  unlabelled: good".encode("utf-16"),
    ],
)
def test_files_as_people_type_them(tmp_path, content):
    params = load_params(write(tmp_path / "params.yaml", content))
    assert (params.train.epochs, params.data.unlabelled) == (10, "good")


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("train.learning_rate=1e-3", 0.001),
        ("data.split=7:2:1", [7, 2, 1]),
        ("data.good_classes=[no, 0]", ["no", "0"]),
        ("data.good_classes=[]", []),
        ("data.group_by=[a-z]+_(\\d+)", "[a-z]+_(\\d+)"),
        ("data.group_by='^(lot\\d+)/'", "^(lot\\d+)/"),
        ("train.flips=off", False),
        ("train.epochs=null", None),
    ],
)
def test_overrides(tmp_path, override, value):
    params = load_params(write(tmp_path / "params.yaml", "train:\n  epochs: 3"), [override])
    assert flatten(params)[override.split("=")[0]] == value


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("train:\n  epoch: 3", "Did you mean train.epochs"),
        ("gate:\n  minutes: 3", "Did you mean train.minutes"),
        ("gate:\n  min_accuracy: 85", "gate.min_accuracy is '85'"),
        ("gate:\n  min_map50: 0,5", "gate.min_map50 is '0,5'"),
        ("gate:\n  margin: nan", "gate.margin"),
        ("train:\n  epochs: true", "train.epochs"),
        ("train:\n  epochs:3", "a space after each colon"),
        ("train:\n\tepochs: 3", "line 2"),
        ("gate:\n  margin: 0.1\ngate:\n  escape_cost: 2", "line 3: 'gate' is given twice"),
        ("data:\n  group_by: (", "regular expression"),
        ("data:\n  remote: ssh://me:secret@host/x", "environment variables"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 100_000, "over the limit"),
        ("model:\n  name: Schweißnaht".encode("cp1252"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_settings_name_their_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        load_params(write(tmp_path / "params.yaml", content))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("typed", "name"), [("Na\u0308hte", "N\u00e4hte"), ("वेल्ड", "वेल्ड")])
def test_a_model_name_may_hold_combining_marks(typed, name):
    assert load_params(None, [f"model.name={typed}"]).model.name == name


def test_a_group_holds_only_its_own_settings_with_the_recipes_values():
    train = load_params(None, ["train.recipe=rivet-yolov5", "train.nms_sigma=0.2"]).train
    assert dict(train.only(NmsSettings)) == {"nms": "gaussian", "nms_iou": 0.5, "nms_sigma": 0.2, "voting": False}


def test_training_reads_every_setting_but_those_that_the_docs_except():
    read = {name for group in TRAINING_GROUPS for name in group.model_fields}
    excepted = {"int8", "unknown_defects", "device", "processes", "nms", "nms_iou", "nms_sigma", "voting"}
    assert TrainParams.model_fields.keys() - read == excepted
