"""Checks a handout with Label Studio's own code, prints its boxes, and exports them as annotations.

If asked, these are as a person submits them. Otherwise they are as made from the predictions in bulk.
"""

import json
import sys
from pathlib import Path
from urllib.parse import unquote

from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface

folder = Path(sys.argv[1])
config = (folder / "defectflow-interface.xml").read_text(encoding="utf-8")
interface = LabelInterface(config)
interface.validate()
tasks = json.loads((folder / "tasks.json").read_bytes())
for number, task in enumerate(tasks, 1):
    task["id"] = number
    assert all(interface.validate_prediction(prediction) for prediction in task["predictions"])
    made = {"id": number, "lead_time": 2.5 if sys.argv[2] == "review" else None, "parent_prediction": number}
    task["annotations"] = [made | {"result": prediction["result"]} for prediction in task["predictions"]]
    if sys.argv[2] == "review" and not task["predictions"]:
        task["annotations"] = [{"id": number, "lead_time": 2.5, "result": []}]
(folder / "export.json").write_text(json.dumps(tasks))

converter = Converter(config, project_dir=None, download_resources=False)
converter.convert_to_json_min(str(folder / "export.json"), str(folder / "minimal"), is_dir=False)
seen = {unquote(task["data"]["image"]).rpartition("/")[2]: [] for task in tasks}
for row in json.loads((folder / "minimal/result.json").read_bytes()):
    for box in row.get("label", []):
        scale = (box["original_width"] / 100, box["original_height"] / 100) * 2
        corners = (box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])
        pixels = [round(value * factor, 3) for value, factor in zip(corners, scale, strict=True)]
        seen[unquote(row["image"]).rpartition("/")[2]].append([*box["rectanglelabels"], *pixels])
print(json.dumps(seen))
