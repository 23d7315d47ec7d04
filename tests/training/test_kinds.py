from dataclasses import replace

import pytest

from defectflow.data.dataset import Dataset
from defectflow.errors import InputError
from defectflow.training.anomaly.features import View, by_turns
from defectflow.training.anomaly.head import suspect_patches
from defectflow.training.anomaly.kinds import choose
from defectflow.training.anomaly.plan import make_plan
from tests.making import part


def labels(train, val, test=(5, 5, 5), name="crack"):
    """Each split has so many good, boxed and verdict-only images."""
    kinds = (part(), part([(name, 0, 0, 9, 9)]), replace(part(), tags=("defect",)))
    splits = {"train": train, "val": val, "test": test}
    examples = [
        replace(kind, split=split)
        for split, counts in splits.items()
        for kind, count in zip(kinds, counts, strict=True)
        for _ in range(count)
    ]
    return Dataset(examples, (), [])


@pytest.mark.parametrize(
    ("train", "val", "unknown_defects", "detector", "patches"),
    [
        ((50, 0, 0), (9, 0, 0), False, False, "good-parts"),
        ((50, 0, 0), (9, 0, 0), True, False, "good-parts"),
        ((50, 2, 0), (9, 0, 0), False, False, "good-parts"),
        ((50, 0, 20), (9, 0, 5), False, False, "ok-ng"),
        ((50, 3, 200), (9, 1, 50), False, False, "ok-ng"),
        ((50, 30, 30), (9, 0, 5), False, False, "ok-ng"),
        ((50, 30, 30), (9, 5, 5), False, True, "ok-ng"),
        ((50, 300, 1), (9, 5, 0), False, True, "ok-ng"),
        ((0, 30, 30), (0, 5, 5), False, True, None),
        ((50, 3, 0), (9, 1, 0), False, True, None),
        ((50, 30, 0), (9, 5, 0), True, True, "good-parts"),
    ],
)
def test_the_labels_choose_the_kind_of_model(train, val, unknown_defects, detector, patches):
    choice = choose(labels(train, val), unknown_defects)
    assert (choice.detector, choice.patches) == (detector, patches)


def test_what_no_model_can_be_made_of_is_refused_with_its_cause():
    with pytest.raises(InputError, match="unknown_defects learns from good parts, and the training split has none"):
        choose(labels((0, 30, 0), (0, 5, 0)), unknown_defects=True)
    with pytest.raises(InputError, match="neither a good part nor a box"):
        choose(labels((0, 0, 30), (0, 0, 5)))
    with pytest.raises(InputError, match=r"data\.classes"):
        choose(labels((50, 30, 0), (9, 5, 0), name="anomaly"), unknown_defects=True)


@pytest.mark.parametrize(
    ("size", "input_size", "shape"),
    [
        ((900, 900), None, (256, 256)),
        ((1600, 400), None, (512, 128)),
        ((55, 1250), None, (48, 1216)),
        ((1600, 800), 640, (640, 320)),
        ((1600, 100), 32, (48, 48)),
    ],
)
def test_the_network_takes_the_shape_of_the_images(size, input_size, shape):
    assert make_plan("good-parts", [part(size=size)] * 5, input_size).shape == shape


def test_a_box_tells_the_head_where_to_look_in_a_mirrored_view_too():
    boxed = part([("crack", 10, 0, 30, 20), ("seam", 0, 0, 100, 100)])
    assert suspect_patches(View(boxed), ["seam"], (4, 2)).nonzero().ravel().tolist() == [0, 1]
    assert suspect_patches(View(boxed, (0, 1)), ["seam"], (4, 2)).nonzero().ravel().tolist() == [6, 7]
    assert suspect_patches(View(replace(part(), tags=("defect",))), [], (4, 2)).all()


def test_every_group_is_read_before_any_is_read_twice():
    examples = [replace(part(group=group), digest=f"{group}{number}") for group in "abc" for number in range(3)]
    assert "".join(example.group for example in by_turns(examples)) == "abcabcabc"
