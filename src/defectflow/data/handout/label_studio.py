"""A handout for Label Studio: the labelling interface, and tasks whose predictions are the pre-labels."""

from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from defectflow.data.handout.items import IMAGES_FOLDER, HandedImage, Manifest
from defectflow.results import JsonObject
from defectflow.results.suggestions import Prelabel

_INTERFACE_FILE = "defectflow-interface.xml"
_TASKS_FILE = "tasks.json"
_IMAGE = "image"
_CONTROL = "label"
STEPS = (
    "Start Label Studio with `LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true`, and with "
    "`LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT` set to this folder.",
    f"Create a project with `{_INTERFACE_FILE}` as its labelling interface. Add `{IMAGES_FOLDER}` as a source storage "
    f"of local files, without syncing it, and import `{_TASKS_FILE}`.",
    "On each task, make the boxes right and submit it. A good part is submitted with no box.",
    "Export the project as JSON into this folder.",
)


def files(manifest: Manifest) -> dict[str, str | list[JsonObject]]:
    """Return each file's text or JSON, by its path."""
    return {_INTERFACE_FILE: _interface(manifest.classes), _TASKS_FILE: list(map(_task, manifest.images))}


def _interface(classes: list[str]) -> str:
    view = Element("View")
    SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true", zoomControl="true")
    labels = SubElement(view, "RectangleLabels", name=_CONTROL, toName=_IMAGE)
    for name in classes:
        SubElement(labels, "Label", value=name)
    indent(view)
    return tostring(view, encoding="unicode")


def _task(image: HandedImage) -> JsonObject:
    results = [_result(prelabel, number, image) for number, prelabel in enumerate(image.prelabels, 1)]
    return {
        "data": {_IMAGE: f"/data/local-files/?d={IMAGES_FOLDER}/{quote(image.name)}"},
        "predictions": [{"model_version": "defectflow", "result": results}] if results else [],
    }


def _result(prelabel: Prelabel, number: int, image: HandedImage) -> JsonObject:
    x0, y0, x1, y1 = prelabel.box
    return {
        "id": f"prelabel{number}",
        "type": "rectanglelabels",
        "from_name": _CONTROL,
        "to_name": _IMAGE,
        "original_width": image.width,
        "original_height": image.height,
        "image_rotation": 0,
        "score": prelabel.score,
        "value": {
            "x": 100 * x0 / image.width,
            "y": 100 * y0 / image.height,
            "width": 100 * (x1 - x0) / image.width,
            "height": 100 * (y1 - y0) / image.height,
            "rotation": 0,
            "rectanglelabels": [prelabel.name],
        },
    }
