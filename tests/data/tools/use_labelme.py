"""Opens a handout with LabelMe's own code, prints its boxes, and saves each file again, ticked if asked."""

import json
import sys
from pathlib import Path

from labelme import LabelFile

seen = {}
for path in Path(sys.argv[1], "images").glob("*.json"):
    opened = LabelFile(str(path))
    seen[opened.imagePath] = [[shape["label"], *shape["points"][0], *shape["points"][1]] for shape in opened.shapes]
    size = json.loads(path.read_bytes())
    shapes = [{key: value for key, value in shape.items() if key != "other_data"} for shape in opened.shapes]
    flags = dict.fromkeys(opened.flags, sys.argv[2] == "review")
    opened.save(
        str(path), shapes, opened.imagePath, size["imageHeight"], size["imageWidth"], opened.imageData, {}, flags
    )
print(json.dumps(seen))
