"""Writing a handout: the images under marked names, a tool's files, and the steps for the labeller."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from defectflow.data.handout import cvat, label_studio, labelme
from defectflow.data.handout.items import IMAGES_FOLDER, MANIFEST_FILE, HandedImage, Item, Manifest, Tool
from defectflow.data.origin import Origin, key_of, unmarked
from defectflow.errors import InputError
from defectflow.files import staged
from defectflow.results import to_json
from defectflow.runtime.formats import SUFFIX_BY_START
from defectflow.runtime.images import ImageError, is_image, read_bytes, read_image

STEPS_FILE = "README.md"
SHEET_FILE = "verdicts.csv"
_LONGEST_STEM = 120  # bytes


class _Writer(NamedTuple):
    title: str
    steps: Sequence[str]
    files: Callable[[Manifest], Mapping[str, object]]


_WRITERS: dict[Tool, _Writer] = {
    "labelme": _Writer("LabelMe", labelme.STEPS, labelme.files),
    "cvat": _Writer("CVAT", cvat.STEPS, cvat.files),
    "label-studio": _Writer("Label Studio", label_studio.STEPS, label_studio.files),
}


def require_unused(out: Path) -> None:
    """Refuse a place for a handout that holds something already, which may be a person's work."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another, so that no labels are overwritten.")
    if out.resolve() == Path.cwd():
        raise InputError("The handout cannot take the place of the current folder. Name a new folder in it.")


def write_handout(
    out: Path, items: Sequence[Item], classes: Sequence[str], tool: Tool, required: Sequence[str] = ()
) -> list[str]:
    """Write the folder `out`, and return each item's name in it. The tool offers `classes`, and those of pre-labels.

    A good part must show the `required` classes. The files list the images by name, so their order tells nothing.
    """
    require_unused(out)
    writer = _WRITERS[tool]
    with staged(out.resolve()) as draft:
        (draft / IMAGES_FOLDER).mkdir(parents=True)
        images = [_copied(item, draft / IMAGES_FOLDER) for item in items]
        offered = dict.fromkeys([*classes, *(prelabel.name for item in items for prelabel in item.prelabels)])
        manifest = Manifest(list(offered), sorted(set(images), key=lambda image: image.name))
        # A shadow test needs only verdicts.
        sheet = {SHEET_FILE: _sheet(manifest)} if any(item.role == "shadow" for item in items) else {}
        steps = _steps(writer, required, has_sheet=bool(sheet))
        files = {MANIFEST_FILE: to_json(manifest), STEPS_FILE: steps, **sheet, **writer.files(manifest)}
        for path, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            (draft / path).write_bytes(text.encode())
    return [image.name for image in images]


def _copied(item: Item, folder: Path) -> HandedImage:
    """Copy an image byte for byte, since it is to be learned from."""
    try:
        content = read_bytes(item.path)
        height, width = read_image(content).shape[:2]
    except ImageError as error:
        raise InputError(f"{item.path} cannot be handed out: {error}.") from error
    proposed = json.dumps(to_json(item.prelabels)) if item.prelabels else ""
    origin = Origin(item.role, key_of(content + proposed.encode()))
    known_as = PureWindowsPath(unmarked(item.name or item.path.name))  # which parts a name at either slash
    suffixes = (path.suffix for path in (item.path, known_as) if is_image(path.name))
    suffix = next(suffixes, SUFFIX_BY_START.get(content[:2], ".jpg"))
    name = _portable(known_as.stem if is_image(known_as.name) else known_as.name) + origin.mark + suffix
    (folder / name).write_bytes(content)
    return HandedImage(name, width, height, item.prelabels)


def _portable(stem: str) -> str:
    """Make a name that every file system and tool takes, and that does not hide its file."""
    plain = re.sub(r"[^\w .()+=,@-]", "_", stem).lstrip(". -")
    return plain.encode()[:_LONGEST_STEM].decode(errors="ignore") or "image"


def _sheet(manifest: Manifest) -> str:
    return "file,verdict\n" + "".join(f"{IMAGES_FOLDER}/{image.name},\n" for image in manifest.images)


def _steps(writer: _Writer, required: Sequence[str], has_sheet: bool) -> str:
    steps = [*writer.steps, "Hand the whole folder back. Keep the images' names."]
    listed = "".join(f"{number}. {step}\n" for number, step in enumerate(steps, 1))
    shortcut = f"It is enough to write OK or NG beside each image in `{SHEET_FILE}`. To draw boxes instead:\n\n"
    rule = f"\nOn a good part too, draw a box round each {', '.join(required)}. A part without one is defective.\n"
    return (
        f"# Labelling these images in {writer.title}\n\n{shortcut if has_sheet else ''}{listed}\n"
        "Mark every defect. Any boxes that are there already are a model's guesses, which may be wrong or miss some. "
        f"An image that you leave as it is will not be used.\n{rule if required else ''}"
    )
