"""Make the archives in 0.1.0/: a project, its published model and a pulled model, as that release wrote them.

They are made once and never again, since their point is that today's code did not write them. With commit 72ecea2
checked out in OLD, and an S3 server in `AWS_ENDPOINT_URL`:

    PYTHONPATH=OLD/src:OLD/flows python tests/released/make.py tests/released/0.1.0

It works in /srv/plant, as the user "operator", so that the files name no real machine.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import boto3
import cv2

from defectflow.data.sample import write_sample

PLANT = Path("/srv/plant")
BUCKET = "plant"
PARAMS = """\
model:
  name: welds
train:
  epochs: 30
  input_size: 160
  width: 0.5
gate: {min_map50: 0.1, min_accuracy: 0.5, max_escape_rate: 0.5, max_overkill_rate: 1}
"""
LEFT_OUT = ["welds/.defectflow/checkpoints", "welds/.defectflow/run.log"]
"""The checkpoint is large, and no other code reuses it. The log names the installed files."""


def write_small_sample(folder):
    """Write 120 of the synthetic welds at half their size."""
    write_sample(folder, count=120)
    labels = json.loads((folder / "annotations.json").read_text())
    for image in labels["images"]:
        image.update(width=image["width"] // 2, height=image["height"] // 2)
        path = str(folder / image["file_name"])
        small = cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        cv2.imwrite(path, small, [cv2.IMWRITE_JPEG_QUALITY, 80])
    for box in labels["annotations"]:
        box.update(bbox=[value / 2 for value in box["bbox"]], area=box["area"] / 4)
    (folder / "annotations.json").write_text(json.dumps(labels))


def defectflow(folder, *arguments):
    command = [sys.executable, "-m", "defectflow", *arguments]
    environment = os.environ | {"LOGNAME": "operator", "USER": "operator"}
    return subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_files():
    project = PLANT / "welds"
    write_small_sample(project / "data")
    (project / "params.yaml").write_text(PARAMS)
    defectflow(project, "init", ".", "--data", "data")
    (PLANT / "run.json").write_text(defectflow(project, "run", "--json"))
    (PLANT / "models.json").write_text(defectflow(project, "models", "--json"))
    defectflow(project, "pull", "../pulled")
    (PLANT / "verdicts.jsonl").write_text(defectflow(PLANT, "predict", "pulled", "welds/data/images", "--json"))

    bucket = boto3.resource("s3").create_bucket(Bucket=BUCKET)
    defectflow(project, "publish", "--set", f"model.publish=s3://{BUCKET}/published")
    for stored in bucket.objects.all():
        (PLANT / stored.key).parent.mkdir(parents=True, exist_ok=True)
        bucket.download_file(stored.key, PLANT / stored.key)


def archive_of(name):
    """Share the files out so that copies compress together and no archive is large."""
    if name.startswith(("welds/data/", "welds/.dvc/cache/", "welds/.defectflow/frozen/")):
        return "images"
    if name.endswith("exposure.npz"):
        return "exposure"
    return "networks" if name.endswith(".onnx") else "records"


def pack(out):
    archives = {}
    for path in sorted(PLANT.rglob("*")):
        name = path.relative_to(PLANT).as_posix()
        if path.is_file() and not name.startswith(tuple(LEFT_OUT)):
            archives.setdefault(archive_of(name), []).append(name)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    for archive, names in archives.items():
        with tarfile.open(out / f"{archive}.tar.xz", "w:xz") as tar:
            for name in names:
                tar.add(PLANT / name, name, filter=anonymous)


if __name__ == "__main__":
    PLANT.mkdir(parents=True)
    make_files()
    pack(Path(sys.argv[1]))
    shutil.rmtree(PLANT)
