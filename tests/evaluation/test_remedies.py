"""Each planted cause of a rejection gets its own remedy."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from defectflow.evaluation.remedies import Inspected, Symptoms, concerns_mistakes, remedies
from defectflow.results.gate import Check
from defectflow.runtime import Card
from tests.making import detections, part

BOX = (10, 10, 30, 30)
ELSEWHERE = (60, 60, 80, 80)
SEEDS = range(3)


@dataclass
class Line:
    """A made-up dataset and model. Each pair is a share of the training images, and one of the others."""

    parts: dict = field(default_factory=lambda: {"crack": 80, "dent": 80, None: 80})
    misses: dict = field(default_factory=dict)
    alarms: tuple = (0, 0.01)
    good_alarms: tuple = (0, 0)
    alarm_scores: tuple = (0.4, 0.6)
    unlabelled: tuple = (0, 0)
    swapped: tuple = (0, 0)
    still_improving: bool = False
    failed: str = "accuracy"

    def symptoms(self, seed):
        generator = np.random.default_rng(seed)
        trained_on = self.images(generator, self.parts, 0)
        held_out = self.images(generator, dict.fromkeys(self.parts, 60), 1)
        checks = [Check(self.failed, "", False, ""), Check("map50", "", self.failed != "map50", "")]
        training = [each.example for each in trained_on]
        return Symptoms(checks, Card(("crack", "dent"), 100), (), training, trained_on, held_out, self.still_improving)

    def images(self, generator, counts, split):
        images = []
        for truth, count in counts.items():
            for _ in range(count):
                is_alarm = generator.random() < self.alarms[split] + self.good_alarms[split] * (truth is None)
                rows = [("dent", *ELSEWHERE, generator.uniform(*(self.alarm_scores if is_alarm else (0, 0.1))))]
                label = truth
                if truth:
                    is_missed = generator.random() < self.misses.get(truth, (0, 0.02))[split]
                    rows.append((truth, *BOX, generator.uniform(*((0, 0.08) if is_missed else (0.4, 0.9)))))
                    if generator.random() < self.swapped[split]:
                        label = {"crack": "dent", "dent": "crack"}[truth]
                    if generator.random() < self.unlabelled[split]:
                        label = None
                file = f"{'right' if label == truth else 'wrong'}-{split}-{len(images)}.png"
                images.append(Inspected(part([(label, *BOX)] * bool(label), file, file=file), detections(rows)))
        return images


UNDERFITTED = Line(misses={"crack": (0.3, 0.35), "dent": (0.2, 0.25)}, alarms=(0.15, 0.15))
RARE = Line(parts={"crack": 5, "dent": 80, None: 80}, misses={"crack": (0.6, 0.8)}, still_improving=True)
CAUSES = {
    "stopped early": (replace(UNDERFITTED, still_improving=True), "more_time", []),
    "hardly begun": (
        Line(misses=dict.fromkeys(["crack", "dent"], (0.8, 0.8)), alarm_scores=(0, 0.3), alarms=(1, 1)),
        "more_time",
        [],
    ),
    "a rare class": (RARE, "more_parts", ["crack"]),
    "a rare class that pulls the threshold down": (replace(RARE, failed="overkill_rate"), "more_parts", ["crack"]),
    "a class learned by heart": (Line(misses={"dent": (0, 0.4)}, still_improving=True), "more_parts", ["dent"]),
    "only one class over its cap": (replace(RARE, alarms=(0, 0.6), failed="miss_rate crack"), "more_parts", ["crack"]),
    "a class that cannot be learned": (Line(misses={"dent": (0.35, 0.4)}), "labels", ["dent"]),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_planted_cause_comes_first(cause):
    line, kind, classes = CAUSES[cause]
    for seed in SEEDS:
        first, *_ = remedies(line.symptoms(seed))
        assert (first.kind, first.classes) == (kind, classes)


@pytest.mark.parametrize(("good_parts", "scores"), [(5, (0.5, 0.9)), (80, (0.4, 0.6))])
def test_marks_on_new_good_parts_call_for_good_parts(good_parts, scores):
    line = Line(parts={"crack": 80, "dent": 80, None: good_parts}, good_alarms=(0, 0.4), alarm_scores=scores)
    for seed in SEEDS:
        first, *_ = remedies(line.symptoms(seed))
        assert first.kind == "good_parts" and f"training has {good_parts}" in first.message and first.files


@pytest.mark.parametrize("still_improving", [False, True])
@pytest.mark.parametrize(
    "fault", [{"unlabelled": (0.2, 0.2)}, {"swapped": (0.2, 0.2)}, {"unlabelled": (0, 0.3)}], ids=str
)
def test_wrong_labels_are_named(fault, still_improving):
    for seed in SEEDS:
        first, *_ = remedies(Line(**fault, still_improving=still_improving).symptoms(seed))
        assert first.kind == "labels" and len(first.files) == 20
        assert all(file.startswith("wrong") for file in first.files)


def test_two_causes_are_both_named():
    found = remedies(replace(RARE, unlabelled=(0.35, 0.35)).symptoms(0))
    assert {remedy.kind for remedy in found} == {"more_parts", "labels"} and found[0].share >= found[1].share


@pytest.mark.parametrize(("name", "card"), [("defect", {"class_agnostic": True}), ("anomaly", {"kind": "ok-ng"})])
def test_a_model_that_names_no_class_is_not_wrong_for_that(name, card):
    symptoms = replace(RARE, failed="escape_rate").symptoms(0)
    trained_on, held_out = (
        [Inspected(example, replace(found, classes=np.full(len(found), name))) for example, found in images]
        for images in (symptoms.trained_on, symptoms.held_out)
    )
    found = remedies(
        replace(symptoms, card=Card((name,), 100, threshold=0.3, **card), trained_on=trained_on, held_out=held_out)
    )
    assert [(remedy.kind, remedy.classes) for remedy in found] == [("more_parts", ["crack"])]


def test_a_model_that_detects_nothing_needs_time():
    symptoms = Line(failed="map50").symptoms(0)
    trained_on, held_out = (
        [Inspected(each.example, detections([])) for each in images]
        for images in (symptoms.trained_on, symptoms.held_out)
    )
    (remedy,) = remedies(replace(symptoms, trained_on=trained_on, held_out=held_out))
    assert remedy.kind == "more_time"


def test_a_slow_model_gets_no_remedy_for_its_mistakes():
    symptoms = replace(RARE, failed="latency_ms").symptoms(0)
    assert not concerns_mistakes(symptoms.checks) and remedies(symptoms) == []
    assert concerns_mistakes([Check("miss_rate crack_by_group", "", False, "")])
