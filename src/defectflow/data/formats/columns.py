"""What the columns of a table mean, by their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from defectflow.data.formats.entry import LabelError, fold
from defectflow.data.verdicts import verdict_named

Geometry = Literal["corners", "corner and size", "centre and size"]

_BOX = "(?:b?box|roi)?"
_NAMES = {  # for each role, the likeliest names first
    "file": [
        r"(image|img|photo|picture)?(file|path|filepath)",
        r"(image|img|photo|picture)?filename|(image|img|photo|picture)(name|url)?|文件名?|图片|datei(name)?|bild",
        r"(image|img|file)id",
        r"name|id",
    ],
    "class": [
        r"(class|label|category|defect)name|defect(type|class)|类别|klasse",
        r"class(es)?|labels?|category|defects?|tag",
        r"type|name|(class|label|category)id",
    ],
    "verdict": [r"verdict|judge?ment|okng|okno?k|passfail|判定", r"result|decision|quality|status|condition|ergebnis"],
    "split": [r"split|subset|set"],
    "left": [rf"{_BOX}(xmin|minx|left|xtl|xleft|x0)|b?boxx", rf"{_BOX}x1"],
    "top": [rf"{_BOX}(ymin|miny|top|ytl|ytop|y0)|b?boxy", rf"{_BOX}y1"],
    "right": [rf"{_BOX}(xmax|maxx|right|xbr|xright|x2)", rf"{_BOX}x1"],
    "bottom": [rf"{_BOX}(ymax|maxy|bottom|ybr|ybottom|y2)", rf"{_BOX}y1"],
    "x3": ["x3"],
    "y3": ["y3"],
    "x4": ["x4"],
    "y4": ["y4"],
    "cx": [rf"{_BOX}(cx|xc|xcent(er|re)|cent(er|re)x)"],
    "cy": [rf"{_BOX}(cy|yc|ycent(er|re)|cent(er|re)y)"],
    "x": ["x"],
    "y": ["y"],
    "width": [r"(b?box|roi)w(idth)?|bw", "w", "width"],
    "height": [r"(b?box|roi)h(eight)?|bh", "h", "height"],
    "image width": [r"(image|img)w(idth)?", "width"],
    "image height": [r"(image|img)h(eight)?", "height"],
    "score": [r"(anomaly)?score|conf(idence)?|prob(ability)?"],
    "angle": [r"angle|rotation|theta"],
    "packed": [
        r"b?box(es)?|boundingbox|coordinates|points|polygon|segmentation|encodedpixels|rle|regionshapeattributes"
    ],
}
_PATTERNS = {role: [re.compile(name) for name in names] for role, names in _NAMES.items()}
_UNIT = re.compile(r"[(\[].*[)\]]|[ _-](px|pixels?|norm(ali[sz]ed)?)$")
_REAL_UNIT = re.compile(r"[(\[ _](mm|[µμu]m|cm|%|percent)\W*$")
_BOX_ROLES: dict[Geometry, tuple[str, ...]] = {
    "corners": ("left", "top", "right", "bottom"),
    "centre and size": ("cx", "cy", "width", "height"),
    "corner and size": ("left", "top", "width", "height"),
}
_PLACES = {"left", "top", "right", "bottom", "cx", "cy", "x", "y", "packed"}


@dataclass(frozen=True)
class Columns:
    """The position of each column that has a meaning."""

    file: int | None
    name: int | None
    verdict: int | None
    question: str | None
    """The verdict that a yes in the `verdict` column gives, as under `defective`."""
    split: int | None
    geometry: Geometry | None
    box: tuple[int, ...]
    """In the order of `geometry`. Corners may be four points."""
    size: tuple[int, int] | None


def is_header(row: list[str]) -> bool:
    """Tell whether a row names the columns of a table of boxes or of verdicts."""
    if sum(map(bool, row)) < 2:
        return False
    roles = _roles(row).keys()
    has_box = len(roles & {*_PLACES, "width", "height"}) >= 4
    has_labels = "file" in roles and bool(roles & {"class", "verdict", "question", "packed"})
    return has_box or has_labels or is_label_studio(row)


def is_label_studio(titles: Iterable[str]) -> bool:
    """Tell whether these are the keys or columns of Label Studio's minimal export."""
    return {"annotator", "annotation_id"}.issubset(titles)


def is_evaluation(header: list[str]) -> bool:
    """Tell whether a table is the one of a model's verdicts that `evaluate` writes, which are no labels."""
    return {"outcome", "otherverdict"} <= set(map(_key, header))


def find_columns(header: list[str]) -> Columns:
    """Give the columns their meanings, or raise LabelError if they could have two."""
    roles = _roles(header)
    geometry = next((kind for kind, needed in _BOX_ROLES.items() if roles.keys() >= set(needed)), None)
    _require_one_meaning(header, roles, geometry)
    box = [roles[role] for role in _BOX_ROLES[geometry]] if geometry else []
    if geometry == "corners":
        box += [roles[role] for role in ("x3", "y3", "x4", "y4") if role in roles]
    for title in (header[column] for column in box):
        if _REAL_UNIT.search(fold(title)):
            raise LabelError(f"the column '{title}' is neither in pixels nor in fractions of the image")
    across = roles.get("image width", roles.get("width") if geometry == "corners" else None)
    down = roles.get("image height", roles.get("height") if geometry == "corners" else None)
    verdict = roles.get("verdict", roles.get("question"))
    return Columns(
        roles.get("file"),
        roles.get("class"),
        verdict,
        None if verdict is None else verdict_asked(header[verdict]),
        roles.get("split"),
        geometry,
        tuple(box),
        None if across is None or down is None else (across, down),
    )


def verdict_asked(question: str) -> str | None:
    """Return the verdict that a yes to this title gives: NG for `is_defective`, and OK for `OK?`."""
    return verdict_named(re.sub(r"^(is|has)[ _-]?|\?$", "", fold(question)))


def _require_one_meaning(header: list[str], roles: dict[str, int], geometry: Geometry | None) -> None:
    def titles(*wanted: str) -> str:
        return ", ".join(f"'{header[column]}'" for role, column in roles.items() if role in wanted)

    keys = list(map(_key, header))
    for column in roles.values():
        if keys.count(keys[column]) > 1:
            raise LabelError(f"two columns are named '{header[column]}'; rename or remove one")
    if geometry and "angle" in roles:
        raise LabelError(
            f"the column {titles('angle')} may turn a box about its centre or a corner; "
            "give its corners as x1, y1 to x4, y4, or remove the column"
        )
    if geometry:
        return
    if roles.keys() >= {"x", "y", "width", "height"}:
        raise LabelError(
            f"the columns {titles('x', 'y')} may be a box's top left corner or its centre; "
            "rename them to left and top, or to cx and cy"
        )
    if "packed" in roles:
        raise LabelError(
            f"the column {titles('packed')} may hold corners, a corner and a size, or a centre and a size; "
            "split it into xmin, ymin, xmax and ymax"
        )
    if "score" in roles:
        raise LabelError(
            f"by the column {titles('score')}, its verdicts may be a model's; remove that column if they are labels"
        )
    if roles.keys() & _PLACES:
        raise LabelError(f"the columns {titles(*_PLACES)} give no box; name them xmin, ymin, xmax and ymax")


def _key(title: str) -> str:
    return re.sub(r"[\W_]+", "", _UNIT.sub("", fold(title[:80])))


def _roles(header: list[str]) -> dict[str, int]:
    free = dict(enumerate(map(_key, header)))
    roles = {}
    for role, patterns in _PATTERNS.items():
        found = next((column for pattern in patterns for column, key in free.items() if pattern.fullmatch(key)), None)
        if found is not None:
            roles[role] = found
            del free[found]
    asked = next((column for column in free if verdict_asked(header[column][:80])), None)
    return roles if asked is None else roles | {"question": asked}
