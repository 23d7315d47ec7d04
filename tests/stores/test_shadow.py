"""`shadow` from images to the registry, with models whose verdicts are painted into the images."""

import csv
import hashlib
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from defectflow.data.dataset import Dataset
from defectflow.data.origin import key_of, origin_of
from defectflow.errors import InputError, ServiceError
from defectflow.evaluation.gate import Decision
from defectflow.export.folder import write_model
from defectflow.results.models import VersionFacts
from defectflow.runtime import Card
from defectflow.runtime.rules import Rules
from defectflow.steps.register import judging_settings
from defectflow.steps.shadow import shadow
from defectflow.steps.shadow_lineup import Lineup
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.cli.commands import defectflow, sets
from tests.making import part, picture, write
from tests.stores.versions import decided

RED, GREEN, BLUE = range(3)
OPEN = Decision("inconclusive", 7, ["The test is too small."], [], open_to_shadow=True)
LOOSE = {"gate.margin": 0.3, "gate.max_escape_rate": 0.9, "gate.max_overkill_rate": 0.9}


def painted_model(folder, channel, **fields):
    """Write a model that says NG if one channel has a pixel at full brightness."""
    constants = {
        "channel": np.array([channel]),
        "full": np.float32(255),
        "shape": np.array([1, 1, 1]),
        "boxes": np.array([[[0, 0, 40, 40]]], np.float32),
    }
    nodes = [
        *(
            helper.make_node("Constant", [], [k], value=numpy_helper.from_array(np.array(v)))
            for k, v in constants.items()
        ),
        helper.make_node("Cast", ["images"], ["levels"], to=TensorProto.FLOAT),
        helper.make_node("Gather", ["levels", "channel"], ["own"], axis=3),
        helper.make_node("ReduceMax", ["own"], ["top"]),
        helper.make_node("Div", ["top", "full"], ["score"]),
        helper.make_node("Reshape", ["score", "shape"], ["scores"]),
    ]
    shapes = {"boxes": (1, 1, 4), "scores": (1, 1, 1)}
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["B", "H", "W", 3])
    graph = helper.make_graph(nodes, "painted", [images], outputs)
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    card = replace(Card(("dent",), 96, sha256=hashlib.sha256(network).hexdigest()), threshold=0.95, **fields)
    write_model(network, card, folder)
    return card


def register(project, channel, decision, **fields):
    run = Run.start(project, "test", {})
    with tempfile.TemporaryDirectory() as scratch:
        card = painted_model(Path(scratch, "model"), channel, **fields)
        Dataset([replace(part(), split="test")], (), []).save(Path(scratch, "dataset.json"))
        run.log_folder(Path(scratch), "")
    figures = {"map50": 0.7, "escape_rate": 0.05}
    judged_by = judging_settings(project.params)
    facts = VersionFacts(dataset="d", fingerprint=card.fingerprint, test=figures, judged_by=judged_by)
    registry = Registry(project)
    return registry.register(run.id, decision, registry.champion(), facts)


class Plant:
    """A line on which red is champion and green is challenger, and someone who knows which parts are defective."""

    def __init__(self, project, **fields):
        self.project = project.changed(LOOSE)
        self.registry = Registry(self.project)
        self.source = project.root.parent / "line"
        self.desk = project.root / "shadow"
        self.truth = {}
        register(self.project, RED, decided("promoted"))
        register(self.project, GREEN, OPEN, **fields)

    def make(self, count, verdict, stopped_by=()):
        for _ in range(count):
            image = np.dstack([picture(1000 + len(self.truth)).clip(max=200)] * 3)
            image[:4, :4, [2 - channel for channel in stopped_by]] = 255
            path = write(self.source / f"{len(self.truth)}_{verdict}_by_{len(stopped_by)}.png", image)
            self.truth[key_of(path.read_bytes())] = verdict

    def shadow(self):
        return shadow(self.registry, self.source, self.desk, "labelme")

    def label(self, paths):
        for sheet in self.desk.glob("*/verdicts.csv"):
            rows = list(csv.reader(sheet.read_text().splitlines()))
            for row in rows[1:]:
                if str(sheet.parent / row[0]) in paths:
                    row[1] = self.truth[origin_of(row[0]).key]
            sheet.write_text("\n".join(map(",".join, rows)))

    def to_the_end(self):
        result = self.shadow()
        while result.to_label:
            self.label(result.to_label)
            result = self.shadow()
        return result


@pytest.fixture
def plant(project):
    return Plant(project)


def with_a_tie(plant):
    plant.make(30, "NG", (RED, GREEN, BLUE))
    plant.make(30, "OK")
    plant.make(2, "OK", (RED,))
    return plant


def test_it_asks_blindly_waits_for_the_labels_and_promotes_with_its_evidence(plant):
    first = with_a_tie(plant).shadow()
    assert first.outcome == "inconclusive" and len(first.to_label) == first.counts.asked < first.counts.parts
    handed = [path for path in plant.desk.rglob("*") if path.is_file()]
    told = " ".join([*(path.name for path in handed), *(path.read_text() for path in handed if path.suffix == ".json")])
    assert "_by_" not in told and "version" not in told.replace('"version"', "") and '"points"' not in told

    plant.label(first.to_label[:5])
    waiting = plant.shadow()
    assert (waiting.to_label, waiting.counts.labelled, plant.registry.champion()) == (first.to_label[5:], 5, 1)

    result = plant.to_the_end()
    assert (result.outcome, result.run_id, result.to_label) == ("promoted", first.run_id, [])
    assert (plant.registry.champion(), plant.registry.challenger()) == (2, None)
    assert "parts of the line" in plant.registry.history()[-1].reason
    run = Run(plant.project, plant.registry.version(2).shadow_run)
    rows = list(csv.DictReader(run.download("parts.csv", plant.desk).read_text().splitlines()))
    assert len(rows) == result.counts.parts
    assert all(row["label"] == "good" for row in rows if row["version 1"] != row["version 2"])
    with pytest.raises(InputError, match="has no challenger"):
        plant.shadow()


def test_what_bars_a_promotion(plant):
    def obstacles(**settings):
        return " ".join(Lineup.of(Registry(plant.project.changed(settings))).obstacles())

    assert obstacles() == obstacles(**{"gate.min_map50": 0.7, "gate.max_escape_rate": 1, "gate.margin": 0.1}) == ""
    assert "another gate.max_escape_rate" in obstacles(**{"gate.max_escape_rate": 0.1})
    assert "another gate.min_map50" in obstacles(**{"gate.min_map50": 0.71})
    assert "another gate.max_miss_rate" in obstacles(**{"gate.max_miss_rate": 0.1})
    assert "another rules.min_size" in obstacles(**{"rules.min_size": {"dent": 3}})
    before = plant.registry.version(2)
    register(plant.project, GREEN, decided("rejected"))
    assert "a later test has rejected it" in obstacles()
    with pytest.raises(ServiceError, match="changed while"):
        plant.registry.settle(before, 1, decided("promoted"), "run")
    assert plant.registry.champion() == 1


@pytest.mark.slow
def test_a_challenger_that_misses_defects_is_rejected_and_can_still_be_approved(plant):
    plant.make(30, "NG", (RED,))
    plant.make(10, "NG", (RED, GREEN))
    plant.make(30, "OK")
    assert plant.to_the_end().outcome == "rejected"
    assert (plant.registry.champion(), plant.registry.challenger()) == (1, None)
    plant.registry.approve(2, "All the same.")


@pytest.mark.slow
def test_a_new_challenger_starts_a_stricter_test_and_no_image_is_asked_for_twice(plant):
    first = with_a_tie(plant).shadow()
    plant.label(first.to_label)
    register(plant.project, BLUE, OPEN)
    second = plant.shadow()
    assert (second.version, second.attempt) == (3, 2) and second.run_id != first.run_id
    assert second.counts.labelled and not set(second.to_label) & set(first.to_label)
    register(plant.project, GREEN, OPEN)
    again = plant.shadow()
    assert (again.version, again.attempt, again.run_id) == (2, 1, first.run_id)


@pytest.mark.slow
def test_after_a_change_of_champion_only_a_person_promotes(plant):
    register(plant.project, BLUE, decided("promoted"))
    register(plant.project, GREEN, OPEN)
    plant.label(with_a_tie(plant).shadow().to_label)
    plant.registry.rollback("It was wrong.")
    result = plant.to_the_end()
    assert (result.outcome, result.compared_with, plant.registry.champion()) == ("inconclusive", 1, 1)
    assert "After the rollback" in result.reasons[0] and "shown to be as good" in result.reasons[1]


@pytest.mark.slow
def test_it_goes_on_as_the_line_does_and_keeps_labels_whose_folder_has_moved(plant):
    plant.make(6, "NG", (RED, GREEN))
    plant.make(6, "OK")
    small = plant.to_the_end()
    assert small.outcome == "inconclusive" and small.more_parts and "no more new parts" in small.reasons[-1]
    shutil.move(plant.desk, plant.project.data)
    asked = with_a_tie(plant).shadow()
    assert asked.counts.labelled == 12
    assert not any((plant.project.data / "shadow" / path.name).exists() for path in plant.desk.glob("round-*"))
    shutil.rmtree(plant.desk)
    assert len(plant.shadow().to_label) == len(asked.to_label)
    assert plant.to_the_end().outcome == "promoted"


@pytest.mark.slow
def test_images_that_are_gone_count_against_it_and_do_not_hold_up_the_next_round(plant):
    first = with_a_tie(plant).shadow()
    shutil.rmtree(plant.desk)
    shutil.rmtree(plant.source)
    second = with_a_tie(plant).shadow()
    assert second.to_label and second.counts.asked == first.counts.asked + len(second.to_label)
    assert f"{first.counts.asked} of the images that have no label are gone" in " ".join(second.reasons)


@pytest.mark.slow
def test_a_folder_that_the_champion_has_sorted_cannot_promote_a_blind_challenger(plant):
    plant.make(15, "NG", (GREEN,))  # what it misses itself is among the rejects
    plant.make(40, "OK")
    result = plant.to_the_end()
    assert (result.outcome, plant.registry.champion()) == ("inconclusive", 1)
    assert "that it has sorted" in result.reasons[0] and "shown to be" in result.reasons[1]


@pytest.mark.slow
def test_labels_that_are_changed_after_a_look_stand_in_the_evidence(plant):
    asked = with_a_tie(plant).shadow().to_label
    key = origin_of(asked[0]).key
    right = plant.truth[key]
    plant.truth[key] = "OK" if right == "NG" else "NG"
    plant.label(asked[:1])
    assert "were changed" not in " ".join(plant.shadow().reasons)
    plant.truth[key] = right
    plant.label(asked[:1])
    assert plant.to_the_end().outcome == "promoted"
    assert "had counted them: 1." in plant.registry.version(2).reasons[-1]


@pytest.mark.slow
def test_drawn_boxes_are_read_by_the_challengers_rules(project):
    plant = Plant(project, rules=Rules(min_size={"dent": 10}))
    plant.make(3, "NG", (RED,))
    for path, side in zip(plant.shadow().to_label, (5, 20, 30), strict=True):
        file = Path(path).with_suffix(".json")
        shapes = [{"label": "Dent", "points": [[0, 0], [side, side]], "shape_type": "rectangle"}]
        file.write_text(json.dumps(json.loads(file.read_text()) | {"shapes": shapes}))
    counts = plant.shadow().counts
    assert (counts.labelled, counts.defective) == (3, 2)


@pytest.mark.slow
def test_the_command(plant):
    root = with_a_tie(plant).project.root
    settings = sets(*(f"{key}={value}" for key, value in LOOSE.items()))
    assert "overlaps the source" in defectflow(root, "shadow", ".", code=2).err
    assert "does not exist" in defectflow(root, "shadow", "nowhere", code=2).err
    assert "label the images in shadow/round-1" in defectflow(root, "shadow", plant.source, *settings, code=3).out
    plant.label(defectflow(root, "shadow", plant.source, *settings, "--json", code=3).json["to_label"])
    assert plant.to_the_end().outcome == "promoted"
