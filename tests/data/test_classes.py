"""The setting data.classes."""

import pytest

from defectflow.config.loading import load_params
from defectflow.data.renaming import Renaming
from defectflow.errors import InputError
from tests.making import History, boxes_of, errors, found, plenty, read, write_dataset, write_voc

BOX = (10, 10, 40, 30)


def test_classes_are_renamed_merged_and_ignored(tmp_path):
    labels = {
        "merged": [("Crack", *BOX), ("tear", *BOX)],
        "ignored": [("dust", *BOX), ("dust", 5, 5, 5, 5)],
        "numbered": [("7", *BOX), ("dust", *BOX)],
    }
    dataset = read(
        write_dataset(tmp_path, labels), "data.classes={CRACK: Riss, tear: Riss, dust: null, 7: dent, dnet: x}"
    )
    assert boxes_of(dataset) == {"merged": [("Riss", *BOX)], "ignored": [], "numbered": [("dent", *BOX)]}
    assert dataset.summary().good_images == 1
    assert ["'dnet'" in finding.message for finding in found(dataset, "unknown-class")] == [True]


def test_a_change_of_the_setting_is_no_changed_label(tmp_path):
    history = History(write_dataset(tmp_path / "data", plenty(18)))
    homes = [example.split for example in history().examples]
    for setting in ("{crack: dent, dent: crack}", "{crack: null}", "{}", "{crack: tear}"):
        dataset = history(f"data.classes={setting}")
        assert not errors(dataset) and [example.split for example in dataset.examples] == homes
        assert "no change" in found(dataset, "changes")[0].message

    cracked = [stem for stem, boxes in plenty(18).items() if boxes == [("crack", *BOX)]]
    write_voc(history.root, {stem: [("dent", *BOX)] for stem in cracked})
    assert "6 from tear to dent" in found(history("data.classes={crack: tear}"), "changed-labels")[0].message
    write_voc(history.root, {stem: [("tear", *BOX)] for stem in cracked})
    assert not errors(history()), "the files now say what the setting said"


def test_a_models_class_is_renamed_only_if_it_is_not_yet():
    renaming = Renaming({"a": "b", "b": "c", "dust": None})
    assert [renaming.of_label(name) for name in ("A", "b", "dust", "d")] == ["b", "c", None, "d"]
    assert [renaming.of_model(name) for name in ("A", "b", "dust", "d")] == ["b", "b", None, "d"]


@pytest.mark.parametrize("text", ["{dent:crack}", "dent=crack", "[dent]"])
def test_a_slip_in_writing_the_setting_is_refused(text):
    with pytest.raises(InputError, match="a space after each colon"):
        load_params(None, [f"data.classes={text}"])


def test_two_names_before_one_colon_do_not_ignore_the_first():
    with pytest.raises(InputError, match="'scratch' has no value"):
        load_params(None, ["data.classes={scratch, tear: crack}"])
