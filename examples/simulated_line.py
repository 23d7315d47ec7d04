"""Play the camera and the labeller of a line that welds the synthetic sample's seams.

    python simulated_line.py send http://127.0.0.1:8000 400             # 400 new parts
    python simulated_line.py send http://127.0.0.1:8000 400 --lamp 0.7  # under a lamp that has lost 30%
    python simulated_line.py label picks                                # what `suggest` or `shadow` has handed out

The generator's own boxes are the labels. They are kept in truth.json, in the current folder.
"""

import argparse
import hashlib
import json
import sys
import tempfile
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path

import cv2

from defectflow.data.sample import write_sample

TRUTH = Path("truth.json")
"""LabelMe's shapes, by the digest of each image that was sent."""


def verdict_on(photo: bytes, url: str) -> str:
    """Ask the server, which answers with the status 422 where the verdict is ERROR."""
    try:
        answer = urllib.request.urlopen(url, photo)
    except urllib.error.HTTPError as refusal:
        if refusal.code != 422:
            raise
        answer = refusal
    with answer:
        result = json.load(answer)
    return f"{result['verdict']} from version {result['version']}"


def send(server: str, count: int, lamp: float) -> None:
    """Draw new parts, and have the server judge each."""
    truth = json.loads(TRUTH.read_bytes()) if TRUTH.exists() else {}
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch), count, seed=1 + len(truth))  # the sample itself has the seed 0
        coco = json.loads(Path(scratch, "annotations.json").read_bytes())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        shapes: dict[int, list[object]] = {image["id"]: [] for image in coco["images"]}
        for box in coco["annotations"]:
            x, y, width, height = box["bbox"]
            corners = [[x, y], [x + width, y + height]]
            shapes[box["image_id"]].append(
                {"label": names[box["category_id"]], "points": corners, "shape_type": "rectangle"}
            )
        for image in coco["images"]:
            pixels = cv2.imread(str(Path(scratch, image["file_name"])), cv2.IMREAD_GRAYSCALE)
            assert pixels is not None
            photo = cv2.imencode(".jpg", cv2.convertScaleAbs(pixels, alpha=lamp))[1].tobytes()
            truth[hashlib.sha256(photo).hexdigest()] = shapes[image["id"]]
            verdicts[verdict_on(photo, f"{server}/predict?file=seam-{len(truth)}.jpg")] += 1
    TRUTH.write_text(json.dumps(truth))
    print(", ".join(f"{parts} {verdict}" for verdict, parts in sorted(verdicts.items())))


def label(folder: Path) -> None:
    """Do what a person would in LabelMe: make each image's boxes right, and tick `reviewed`."""
    truth = json.loads(TRUTH.read_bytes())
    labelled = 0
    for image in folder.rglob("*.jpg"):
        file = image.with_suffix(".json")
        document = json.loads(file.read_bytes())
        if not document["flags"]["reviewed"]:
            shapes = truth[hashlib.sha256(image.read_bytes()).hexdigest()]
            file.write_text(json.dumps(document | {"shapes": shapes, "flags": {"reviewed": True}}))
            labelled += 1
    if not labelled:
        sys.exit(f"{folder} has nothing to label.")
    print(f"Labelled {labelled} images.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    sending = commands.add_parser("send")
    sending.add_argument("server")
    sending.add_argument("count", type=int)
    sending.add_argument("--lamp", type=float, default=1, help="the share of the light that is left")
    commands.add_parser("label").add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "send":
        send(arguments.server, arguments.count, arguments.lamp)
    else:
        label(arguments.folder)


if __name__ == "__main__":
    main()
