"""Made-up lines and models for the gate's tests."""

from defectflow.config.gate import GateParams
from tests.making import evidence, part

BOX = (10, 10, 30, 30)
BESIDE = (25, 25, 45, 45)
GATE = GateParams()


def line(bad=200, good=200, classes="ab", copies=1):
    defective = [part([(classes[index % len(classes)], *BOX)], f"bad{index // copies}") for index in range(bad)]
    return defective + [part([], f"good{index}") for index in range(good)]


def model(parts, faint=(), misplaced=(), alarms=(), classes=None, **more):
    """Perfect, but that some defects score too low or lie beside their place, and some good parts raise an alarm."""
    rows = [
        [
            (name, *(BESIDE if index in misplaced else BOX), 0.3 if index in faint else 0.7 + index * 37 % 100 / 400)
            for name in each.classes
            if classes is None or name in classes
        ]
        + [("a", *BOX, 0.55)] * (index in alarms)
        for index, each in enumerate(parts)
    ]
    return evidence(parts, rows, classes, **more)


def ruling(decision):
    return decision.outcome, decision.rule


def failed(decision):
    return [check.name for check in decision.checks if check.passed is False]


def check(decision, name):
    (found,) = (check for check in decision.checks if check.name == name)
    return found
