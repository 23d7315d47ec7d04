"""A handout for CVAT: the task's labels, and the pre-labels as "CVAT 1.1" XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from defectflow.data.handout.items import IMAGES_FOLDER, Manifest
from defectflow.data.origin import REVIEWED
from defectflow.results import JsonObject

_LABELS_FILE = "defectflow-labels.json"
_ANNOTATIONS_FILE = "annotations.xml"
STEPS = (
    f"Create a task. Paste `{_LABELS_FILE}` into its labels' Raw tab, and upload the files in `{IMAGES_FOLDER}`.",
    f"Upload `{_ANNOTATIONS_FILE}` as its annotations, in the format CVAT 1.1.",
    f"On each image, make the boxes right and add the tag `{REVIEWED}`. A good part has the tag and no box.",
    f"Export the task as CVAT for images 1.1, and put its `{_ANNOTATIONS_FILE}` in place of the one here.",
)


def files(manifest: Manifest) -> dict[str, str | list[JsonObject]]:
    """Return each file's text or JSON, by its path."""
    kinds = dict.fromkeys(manifest.classes, "any") | {REVIEWED: "tag"}
    labels = [{"name": name, "type": kind, "attributes": []} for name, kind in kinds.items()]
    return {_LABELS_FILE: labels, _ANNOTATIONS_FILE: _annotations(manifest, kinds)}


def _annotations(manifest: Manifest, kinds: dict[str, str]) -> str:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "size").text = str(len(manifest.images))
    SubElement(task, "mode").text = "annotation"
    labels = SubElement(task, "labels")
    for name, kind in kinds.items():
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = kind
        SubElement(label, "attributes")
    for number, image in enumerate(manifest.images):
        size = {"width": str(image.width), "height": str(image.height)}
        frame = SubElement(root, "image", {"id": str(number), "name": image.name, **size})
        for prelabel in image.prelabels:
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, prelabel.box), strict=True))
            fields = {"label": prelabel.name, "source": "auto", "occluded": "0", "z_order": "0"}
            SubElement(frame, "box", fields | corners)
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode")
