"""Real trainings on the sample, each with one planted cause, get the remedy for it."""

from dataclasses import replace

import cv2
import pytest

from defectflow.config.train import TrainParams
from defectflow.data.sample import write_sample
from defectflow.evaluation.predictions import predict_examples
from defectflow.evaluation.remedies import Inspected, Symptoms, remedies
from defectflow.results.gate import Check
from defectflow.runtime import Inspector
from defectflow.training import loop
from defectflow.training.plan import TrainingData
from defectflow.training.trained import TrainedModel
from defectflow.training.validation import torch_network
from tests.making import read, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    root = tmp_path_factory.mktemp("sample")
    write_sample(root / "data", count=400)
    return read(root / "data")


def advice(dataset, examples, folder, epochs=12):
    dataset = replace(dataset, examples=examples)
    data = TrainingData.of(dataset, TrainParams(epochs=epochs, device="cpu"))
    trained = TrainedModel(data, folder / "a.pt", "", tuple(loop.train(data, folder / "a.pt")))
    inspector = Inspector(data.plan.card, torch_network(trained.network()))
    trained_on, held_out = (
        [
            Inspected(example, each.detections)
            for example, each in zip(own, predict_examples(inspector, own).inspections, strict=True)
        ]
        for own in (data.training, dataset.split("val") + dataset.split("test"))
    )
    failed = [Check("accuracy", "", False, "")]
    found = remedies(Symptoms(failed, data.plan.card, (), data.training, trained_on, held_out, trained.still_improving))
    return found[0]


def test_one_epoch_is_too_short(sample, tmp_path):
    assert advice(sample, sample.examples, tmp_path, epochs=1).kind == "more_time"


def test_a_class_with_one_training_part_needs_more(sample, tmp_path):
    surplus = [each.file for each in sample.split("train") if "poor_arc_start" in each.classes][1:]
    remedy = advice(sample, [each for each in sample.examples if each.file not in surplus], tmp_path)
    assert (remedy.kind, remedy.classes) == ("more_parts", ["poor_arc_start"])


def test_defective_parts_without_labels_are_named(sample, tmp_path):
    lost = {each.file for each in sample.examples[::5] if len(each.boxes)}
    examples = [
        replace(each, boxes=each.boxes[:0], classes=each.classes[:0], ignored=each.ignored[:0])
        if each.file in lost
        else each
        for each in sample.examples
    ]
    remedy = advice(sample, examples, tmp_path)
    assert remedy.kind == "labels" and len(lost.intersection(remedy.files)) >= 18


def test_harmless_spots_that_training_never_showed_need_good_parts(sample, tmp_path):
    examples = [each for each in sample.examples if len(each.boxes)]
    for each in (each for each in sample.examples if not len(each.boxes) and each.split != "train"):
        spotted = cv2.imread(str(each.path))
        for x in range(10, each.width, 40):
            cv2.circle(spotted, (x, each.height // 2), 6, (20, 20, 20), -1)
        write(tmp_path / each.file, spotted)
        examples.append(replace(each, root=tmp_path))
    assert advice(sample, examples, tmp_path, epochs=24).kind == "good_parts"
