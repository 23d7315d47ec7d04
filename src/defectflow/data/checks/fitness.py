"""The rules on the dataset as a whole: whether it is fit to train on and to test with."""

import difflib
import math
from collections.abc import Sequence

import pandas as pd

from defectflow.config.schema import Params
from defectflow.data.checks.images import SET_ASIDE
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.examples import ONE_CLASS, Example
from defectflow.data.formats.entry import fold
from defectflow.data.formats.paths import SPLITS
from defectflow.data.sizing import input_size, scaled_sides
from defectflow.data.splits.assignment import FEW_DEFECTIVE
from defectflow.data.tables import Tables
from defectflow.results.data import Finding

_UNDECIDED = (
    "unlabelled",
    "unlabelled-folder",
    "unreadable-annotations",
    "rival-annotations",
    "lost-label",
    "named-defective",
)
"""Until these are answered, the splits are unknown."""
_RARE = 10
_TOO_SMALL = 4  # pixels at the input size

_UNKNOWN_DEPTH = Rule(
    "unknown-bit-depth",
    "error",
    "depth",
    "It has {bits} bits per value and no training image has, so a model could not judge it. Convert or remove it.",
)
_CLASS_RULES = (
    Rule("rare-class", "warning", "count", "The class '{name}' has only {count} boxes.", low=_RARE),
    Rule("class-missing-from-split", "warning", "absent", "The class '{name}' has no box in {absent}."),
)


def check_fitness(tables: Tables, training: Sequence[Example], params: Params) -> None:
    """Add the findings on the split dataset as a whole."""
    images = tables.images
    findings = tables.findings
    undecided = any(f.severity == "error" and f.rule in _UNDECIDED for f in findings)
    aside = images[images.reason.isin(SET_ASIDE)]
    # Copies of a picture that is set aside count once, like all surplus copies.
    faults = len(aside) - int(aside.digest[aside.damage.isna()].duplicated().sum())
    totals = {
        "aside": faults,
        "images": len(images),
        "share": faults / len(images),
        "good": (~images.defective & images.split.notna()).sum(),
    }
    rules = [
        Rule(
            "too-many-set-aside",
            "error",
            "share",
            "{aside} of {images} images ({share:.1%}) were set aside, which is over data.max_set_aside.",
            high=params.data.max_set_aside,
        ),
        Rule(
            "no-good-parts",
            "warning",
            "good",
            "There is no good part, so false alarms cannot be measured. "
            "No model is promoted until there are some, or gate.max_overkill_rate is 1.",
            low=1,
        ),
    ]
    if any(len(example.boxes) for example in training):
        size = input_size(training, params.train)
        totals |= {"size": size, "tiny": (scaled_sides(training, size).max(1) < _TOO_SMALL).sum()}
        message = (
            f"{{tiny}} training boxes are under {_TOO_SMALL} px at the input size of {{size}}. Raise train.input_size."
        )
        rules.append(Rule("tiny-boxes", "warning", "tiny", message, high=0))
    apply_rules(pd.DataFrame([totals]), rules, findings)

    if not undecided:
        apply_rules(
            _split_table(images), [Rule("empty-split", "error", "cause", "The {split} split {cause}.")], findings
        )
        used = images[images.split.notna()]
        _check_good_parts_alone(used, params.gate.max_overkill_rate, findings)
        odd = ~used.bits.isin([example.bits for example in training]) & bool(training)
        apply_rules(used.assign(depth=used.bits.where(odd)), [_UNKNOWN_DEPTH], findings)

    boxes = tables.boxes[["image", "name"]].assign(split=tables.boxes.image.map(images.split)).dropna(subset="split")
    classes = pd.DataFrame(
        [
            (name, len(rows), " or ".join(split for split in SPLITS if not rows.eq(split).any()) or None)
            for name, rows in boxes.groupby("name").split
        ],
        columns=["name", "count", "absent"],
    )
    apply_rules(classes, _CLASS_RULES, findings)
    _check_capped_classes(tables, params)


def _check_good_parts_alone(used: pd.DataFrame, overkill_cap: float, findings: list[Finding]) -> None:
    """Say what cannot be known where a model must be learned from good parts alone."""
    if used.empty or used.defective[used.split == "train"].any():
        return
    held_out = used.group[(used.split == "val") & ~used.defective].nunique()
    # The highest of n good scores keeps the cap nine times in ten once (1 - cap) ** n is under a tenth.
    needed = math.ceil(math.log(0.1) / math.log1p(-overkill_cap)) if 0 < overkill_cap < 1 else 0
    rules = (
        Rule(
            "few-good-parts",
            "warning",
            "held_out",
            "Validation has {held_out} distinct good parts to set the threshold on. It takes about {needed} to keep "
            "gate.max_overkill_rate nine times in ten without a wide margin, so add good parts.",
            low=needed,
        ),
        Rule(
            "no-defective-parts",
            "warning",
            "defective",
            "There is no defective part, so escapes cannot be measured, and only a person can promote a model.",
            low=1,
        ),
    )
    totals = {"held_out": held_out, "needed": needed, "defective": used.defective.sum()}
    apply_rules(pd.DataFrame([totals]), rules, findings)


def _check_capped_classes(tables: Tables, params: Params) -> None:
    """Refuse a cap for a class that there is not: a typing slip would leave the real class on the default."""
    caps = params.gate.max_miss_rate
    if not isinstance(caps, dict):
        return
    good = set(map(fold, params.data.good_classes or ()))
    classes = {fold(name): name for name in {*tables.boxes["name"], *tables.tags["name"]} if fold(name) not in good}
    if params.train.class_agnostic:
        classes[ONE_CLASS] = ONE_CLASS
    rows = [
        (name, classes[nearest])
        for name in caps
        if fold(name) not in classes
        for nearest in difflib.get_close_matches(fold(name), classes, 1, 0)
    ]
    message = "gate.max_miss_rate names '{name}', which is no defect class of the data. Did you mean '{nearest}'?"
    rule = Rule("unknown-capped-class", "error", "name", message)
    apply_rules(pd.DataFrame(rows, columns=["name", "nearest"]), [rule], tables.findings)


def _split_table(images: pd.DataFrame) -> pd.DataFrame:
    """Why each split cannot serve, if it cannot. A test split without defects is the gate's to reject."""
    used = images[images.split.notna()]
    train = used[used.split == "train"]
    val = used[used.split == "val"]
    can_learn_good_parts = (
        train.group[train.defective].nunique() < FEW_DEFECTIVE
        and not (train.defective.all() or val.defective.all())
        # Defects in validation, and not one label in training: its labels are missing.
        and not (val.defective.any() and train.source.isna().all())
    )

    def cause(split: str) -> str | None:
        own = images[images.home == split]
        if own.split.notna().any():
            can_serve = split == "test" or can_learn_good_parts or own.defective[own.split.notna()].any()
            return None if can_serve else "has no defect box or NG part"
        leaks = own.reason.eq("split-leak").sum()
        if leaks:
            return (
                f"is empty: its {leaks} images are copies of, or show the same parts as, images in a later split. "
                "'defectflow resplit' makes splits that do not leak"
            )
        groups = images.group[images.split.notna()].nunique()
        return f"is empty: no image is declared for it, and the {groups} distinct usable parts leave none for it"

    return pd.DataFrame({"split": SPLITS, "cause": [cause(split) for split in SPLITS]})
