"""Opens a handout with CVAT's library, Datumaro, prints its boxes, and exports it again, tagged if asked."""

import json
import sys
from pathlib import Path

import datumaro

folder = Path(sys.argv[1])
dataset = datumaro.Dataset.import_from(str(folder / "annotations.xml"), "cvat")
classes = dataset.categories()[datumaro.AnnotationType.label]
seen = {}
for item in list(dataset):
    assert item.media.data.shape[:2] == item.media.size
    seen[Path(item.media.path).name] = [[classes[box.label].name, *map(float, box.points)] for box in item.annotations]
    if sys.argv[2] == "review":
        dataset.put(item.wrap(annotations=[*item.annotations, datumaro.Label(classes.find("reviewed")[0])]))
for format in ("cvat", "coco_instances"):
    dataset.export(str(folder / f"export-{format}"), format)
print(json.dumps(seen))
