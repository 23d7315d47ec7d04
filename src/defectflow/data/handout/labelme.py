"""A handout for LabelMe: a JSON file beside each image."""

from pathlib import PurePosixPath

from defectflow.data.handout.items import IMAGES_FOLDER, HandedImage, Manifest
from defectflow.data.origin import REVIEWED
from defectflow.results import JsonObject

_CLASSES_FILE = "defectflow-classes.txt"
STEPS = (
    f"In this folder, run `labelme {IMAGES_FOLDER} --labels {_CLASSES_FILE}`.",
    f"On each image, make the boxes right, tick the flag `{REVIEWED}`, and save. A good part has the flag and no box.",
)


def files(manifest: Manifest) -> dict[str, str | JsonObject]:
    """Return each file's text or JSON, by its path."""
    documents = {f"{IMAGES_FOLDER}/{PurePosixPath(each.name).stem}.json": _document(each) for each in manifest.images}
    return {_CLASSES_FILE: "".join(f"{name}\n" for name in manifest.classes), **documents}


def _document(image: HandedImage) -> JsonObject:
    shapes: list[JsonObject] = [
        {
            "label": prelabel.name,
            "points": [prelabel.box[:2], prelabel.box[2:]],
            "group_id": None,
            "description": f"pre-label, score {prelabel.score:.2f}",
            "shape_type": "rectangle",
            "flags": {},
        }
        for prelabel in image.prelabels
    ]
    return {
        "version": "5.0.0",
        "flags": {REVIEWED: False},
        "shapes": shapes,
        "imagePath": image.name,
        "imageData": None,
        "imageHeight": image.height,
        "imageWidth": image.width,
    }
