import pytest

from defectflow.data.formats import sheets
from tests.data.labelling import CRACK, HEADER, as_workbook, look

PHOTOS = {"a.png": 1, "b.png": 2}
HEAD = ",".join(HEADER)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nLine 3\n\nFile Name;Defect;X min (px);Y min (px);X max (px);Y max (px)\n;;\na.png;crack;12,0;8;36;24;",
        'image | label | x1 | y1 | x2 | y2\n"a.png" | crack | 12 | 8 | 36 | 24',
        "id,image,x0,y0,x1,y1,name\n7,a,12,8,36,24,crack",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,96,64,crack,12,8,36,24",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncrack,12,8,24,16,a.png",
        "file class left top width height\na.png  crack  12 8 24 16",
        "file,class,x_center,y_center,w,h\na.png,crack,0.25,0.25,0.25,0.25",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,crack,0.125,0.375,0.125,0.375",
        "file,class,x1,y1,x2,y2,x3,y3,x4,y4\na.png,crack,12,9,35,8,36,23,13,24",
        f"{HEAD}\n,,px,px,px,px\na.png,crack,12,8,36,24",
        f"{HEAD},status\n{HEAD},status\na.png,crack,12,8,36,24,reviewed",
    ],
)
def test_boxes_as_people_list_them(tmp_path, text):
    seen = look(tmp_path, {"a.png": 1, "boxes.csv": text})
    assert (seen.boxes, seen.complaints) == ({"a.png": [CRACK]}, "")


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    rows = [["Week 2"], [], [None, *HEADER], [None, 17, *CRACK], [], [None, "b.png"]]
    seen = look(tmp_path, {"17.png": 1, "b.png": 2, "t.xlsx": as_workbook(notes=[["by", "night shift"]], boxes=rows)})
    assert (seen.boxes, seen.complaints) == ({"17.png": [CRACK], "b.png": []}, "")


def test_a_table_for_each_image(tmp_path):
    assert look(tmp_path, {"a.png": 1, "a.csv": "class,x1,y1,x2,y2\ncrack,12,8,36,24"}).boxes == {"a.png": [CRACK]}


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("file,verdict\na.png,NG\nb.png,ok", ["NG"]),
        ("file,判定\na.png,\uff2e\uff27\nb.png,OK", ["NG"]),
        ("file,label\na.png,crack\nb.png,OK", ["crack"]),
        ("file;result;defect\na.png;Fail;crack\nb.png;Pass;", ["crack"]),
        ("file,defect\na.png,crack\nb.png,none", ["crack"]),
        ("file,is_defective\na.png,TRUE\nb.png,FALSE", ["NG"]),
        ("file,defect\na.png,1\nb.png,0", ["NG"]),
        ("file,OK?\na.png,no\nb.png,yes", ["NG"]),
        (f"{HEAD}\na.png,crack,,,,\nb.png,OK,0,0,0,0", ["crack"]),
    ],
)
def test_verdicts(tmp_path, text, tags):
    assert look(tmp_path, PHOTOS | {"t.csv": text}).tags == {"a.png": tags, "b.png": ["OK"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class,x,y,w,h\na.png,crack,12,8,24,16", "top left corner or its centre; rename them"),
        ('file,class,bbox\na.png,crack,"[12, 8, 24, 16]"', "split it into xmin"),
        ("file,class,xmin,ymin\na.png,crack,12,8", "give no box"),
        (f"{HEAD},angle\na.png,crack,12,8,36,24,30", "about its centre or a corner"),
        (f"{HEAD},class\na.png,crack,12,8,36,24,dent", "two columns are named 'class'"),
        (f"{HEAD} (mm)\na.png,crack,12,8,36,24", "neither in pixels"),
        (f'{HEAD}\na.png,crack,12,8,"1,036",24', "thousands"),
        (f"{HEAD}\na.png,crack,12,5,8,36,24", "row 2 has more cells"),
        (f"{HEAD}\n,crack,12,8,36,24", "row 2 has a box and no file"),
        (f"{HEAD}\na.png,crack,12,8,,24", "row 2: a number is missing"),
        ("file,label\na.png,0\nb.png,1", "which of its values means a defect"),
        ("file,result\na.png,0\nb.png,1", "which of its values means a defect"),
        ("file,verdict,score\na.png,OK,0.02", "may be a model's"),
        (f"{HEAD}\nb.png,,,,,\na.png,", "cut off in row 3"),
        ("file,type\na.png,flange", "may describe the part"),
        ("file,verdict\na.png,rework\nb.png,OK", "'rework' is neither"),
        ("file,verdict\na.png,\nb.png,OK", "row 2 gives no verdict"),
    ],
)
def test_what_could_mean_two_things_is_refused_with_the_way_out(tmp_path, text, message):
    seen = look(tmp_path, PHOTOS | {"t.csv": text})
    assert "a.png" not in seen.boxes and message in seen.complaints


def test_a_verdict_is_no_rival_of_boxes(tmp_path):
    seen = look(tmp_path, {"a.png": 1, "v.csv": "file,verdict\na,NG", "b.csv": f"{HEAD}\na,crack,12,8,36,24"})
    assert seen.boxes == {"a.png": [CRACK]} and seen.tables.images.rival.isna().all()


def test_the_verdicts_that_evaluate_wrote_are_passed_over(tmp_path):
    seen = look(
        tmp_path, {"a.png": 1, "t.csv": "file,truth,verdict,outcome,score,other_verdict\na.png,NG,OK,escape,0,"}
    )
    assert (seen.boxes, seen.complaints) == ({}, "")


def test_limits(monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    with pytest.raises(sheets.LabelError, match="limit of 2 rows"):
        sheets.parse_text(b"file,verdict\n" + b"a,OK\n" * 3)
    monkeypatch.setattr(sheets, "MAX_LABEL_BYTES", 1000)
    with pytest.raises(sheets.LabelError, match="unpacked"):
        sheets.parse_workbook(as_workbook(boxes=[HEADER]))
