"""What each labelling tool writes beyond plain boxes."""

import pytest

from tests.data.labelling import CRACK, DENT, brush, coco, look, rectangle, result, run_lengths, task
from tests.making import voc

ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
TURNED = ("crack", 16, 4, 32, 28)
POINTS = {"points": [CRACK[1:3], CRACK[3:]]}


def tasks(*results, **annotation):
    return {"t.json": [task("a.png", *results, **annotation)]}


def yolo(row, config=""):
    return {"a.txt": f"0 0.25 0.25 0.25 0.25 {row}", "data.yaml": f"names: [crack]\n{config}"}


@pytest.mark.parametrize(
    ("files", "boxes"),
    [
        (
            tasks(result("rectanglelabels", x=50, y=25, width=25, height=25, rotation=90, rectanglelabels=["crack"])),
            [("crack", 32, 16, 48, 40)],
        ),
        (
            tasks(result("polygonlabels", points=[[12.5, 20], [30, 12.5], [37.5, 37.5]], polygonlabels=["crack"])),
            [CRACK],
        ),
        (tasks(result("ellipselabels", x=25, y=25, radiusX=12.5, radiusY=12.5, ellipselabels=["crack"])), [CRACK]),
        (tasks(brush(*CRACK), result("textarea", text=["deep"])), [CRACK]),
        (
            tasks(
                result("rectangle", x=12.5, y=12.5, width=25, height=25) | {"id": "r"},
                result("labels", labels=["crack"]) | {"id": "r"},
                result("choices", choices=["yes"]) | {"id": "r"},
            ),
            [CRACK],
        ),
        ({"t.json": [task("s3://b/a.png?v=1") | {"predictions": [{"result": [rectangle(*CRACK)]}]}]}, []),
        (
            {"t.json": [{"image": "a.png", "annotator": 1, "annotation_id": 1, "l": [rectangle(*CRACK)["value"]]}]},
            [CRACK],
        ),
        ({"c.json": coco(["a.png"], [{"segmentation": run_lengths(*CRACK[1:])}])}, [CRACK]),
        (
            {"c.json": coco(["a.png"], [{"segmentation": {"size": [64, 96], "counts": [776, 16, 5352]}}])},
            [("crack", 12, 8, 13, 24)],
        ),
        ({"c.json": coco(["a.png"], [{"bbox": [12, 8, 24, 16], "attributes": {"rotation": 90}}])}, [TURNED]),
        ({"a.xml": voc([CRACK], extra=ROTATION)}, [TURNED]),
        ({"a.xml": voc([CRACK], extra="<deleted>1</deleted>")}, []),
        ({"a.json": {"shapes": [{"label": name, **POINTS} for name in ("__ignore__", "_background_")]}}, []),
        ({"a.json": {"shapes": [], "flags": {"crack": False}}}, []),
        (yolo("7"), [CRACK]),
        (yolo("0.9 1"), [CRACK]),
        (yolo("0.9 0.9 2 0 0 0"), [CRACK]),
        (yolo("0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]"), [CRACK]),
        (yolo("0.9 0.9 0.97 0.88 4", "kpt_shape: [1, 3]"), [CRACK]),
        ({"gt_a.txt": '12,8,36,8,36,24,12,24,"crack"'}, [CRACK]),
    ],
)
def test_boxes(tmp_path, files, boxes):
    seen = look(tmp_path, {"a.png": 1, **files})
    assert (seen.boxes, seen.tags, seen.complaints) == ({"a.png": boxes}, {}, "")


@pytest.mark.parametrize(
    ("files", "tag"),
    [
        (tasks(result("choices", choices=["crack"])), "crack"),
        (tasks(result("choices", choices=["No"]) | {"from_name": "is_good"}), "NG"),
        ({"c.xml": '<annotations><image name="a.png"><tag label="crack"/></image></annotations>'}, "crack"),
        ({"a.json": {"shapes": [], "flags": {"ok": False, "ng": True}}}, "ng"),
        ({"c.json": coco([], []) | {"images": [{"id": 1, "file_name": "a.png", "verdict": "NG", "tags": ["x"]}]}}, "x"),
    ],
)
def test_verdicts_without_boxes(tmp_path, files, tag):
    assert look(tmp_path, {"a.png": 1, **files}).tags == {"a.png": [tag]}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (tasks(was_cancelled=True), "was skipped"),
        ({"t.json": [{"data": {"image": "a.png"}, "predictions": [{"result": [rectangle(*CRACK)]}]}]}, "no annotation"),
        ({"t.json": [task("a.png") | {"annotations": [{"result": [rectangle(*CRACK)]}, {"result": []}]}]}, "disagree"),
        (tasks(result("choices", choices=["No"])), "is no verdict"),
        (tasks(result("vectorlabels", vertices=[])), "gives no box"),
        (tasks(result("brushlabels", brushlabels=["crack"], rle=[0, 0, 96, 0, 57])), "damaged"),
        (tasks(result("brushlabels", (10**5, 10**5), brushlabels=["crack"], rle=[])), "over the limit"),
        ({"a.json": {"shapes": [], "flags": {"ok": False, "ng": False}}}, "no flag is set"),
        ({"c.json": coco(["a.png"], [{"segmentation": {"size": [64, 96], "counts": "oo"}}])}, "damaged"),
        ({"c.json": coco(["a.png"], [{"image_id": None, "bbox": [1, 1, 9, 9]}])}, "names no image"),
        ({"a.xml": voc([CRACK]).replace("object", "item")}, "<item> marks a place"),
    ],
)
def test_no_label(tmp_path, files, cause):
    seen = look(tmp_path, {"a.png": 1, **files})
    assert not seen.boxes and cause in seen.complaints


def test_coco_boxes_in_fractions(tmp_path):
    seen = look(tmp_path, {"a.png": 1, "c.json": coco(["a.png"], [{"bbox": [0.125, 0.125, 0.25, 0.25]}])})
    assert seen.boxes == {"a.png": [CRACK]} and "fractions" in seen.complaints


@pytest.mark.parametrize(("others", "is_crowd"), [(0, False), (3, True)])
def test_masks_are_crowds_only_among_single_objects(tmp_path, others, is_crowd):
    annotations = [{"segmentation": run_lengths(*CRACK[1:]), "iscrowd": 1}, *[{"bbox": [1, 1, 5, 5]}] * others]
    seen = look(tmp_path, {"a.png": 1, "c.json": coco(["a.png"], annotations)})
    assert seen.tables.boxes.ignored[0] == is_crowd and ("crowd" in seen.complaints) != is_crowd


def test_one_name_in_two_subsets_of_a_cvat_project(tmp_path):
    shape = '<image name="a.png" subset="{}"><box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/></image>'
    text = f"<annotations>{shape.format('Train', *CRACK)}{shape.format('night', *DENT)}</annotations>"
    seen = look(tmp_path, {"images/Train/a.png": 1, "images/night/a.png": 2, "annotations.xml": text})
    assert seen.boxes == {"images/Train/a.png": [CRACK], "images/night/a.png": [DENT]}


def test_one_lot_in_fractions_and_a_larger_one_in_pixels(tmp_path):
    files = {"x/a.png": 1, "x/a.txt": "crack 0.25 0.25 0.25 0.25", "y/b.png": 2, "y/b.txt": "48 32 72 56 dent\n" * 2}
    assert look(tmp_path, files).boxes == {"x/a.png": [CRACK], "y/b.png": [DENT, DENT]}
