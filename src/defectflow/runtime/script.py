"""The `predict.py` of a model folder."""

import argparse
import json
import sys
from pathlib import Path

from .batch import inspect_files
from .card import ModelError
from .survey import left_out, survey


def main(model: Path) -> int:
    """Judge the images that the command line names, and return the exit code."""
    parser = argparse.ArgumentParser(description="Print a line of JSON with the verdict on each image.")
    parser.add_argument("paths", nargs="+", type=Path, help="images, or folders of images")
    parser.add_argument("--min-score", type=float, help="list detections from this score; the verdict stays the same")
    arguments = parser.parse_args()
    surveys = [survey(path) for path in arguments.paths]
    note = left_out(surveys)
    if note:
        print(note, file=sys.stderr)
    files = [file for found in surveys for file in found.images]
    if not files:
        parser.error("there are no images in those folders")
    try:
        inspections = inspect_files(model, files, arguments.min_score)
    except ModelError as error:
        parser.error(str(error))
    failed = False
    for file, inspection in zip(files, inspections, strict=True):
        print(json.dumps({"file": str(file), **inspection.record()}), flush=True)
        failed |= inspection.verdict == "ERROR"
    return 2 if failed else 0
