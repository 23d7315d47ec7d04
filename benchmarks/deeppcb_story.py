"""A project's life through the real commands: train on half, add the rest, reject a crippled model, roll back.

Usage: python benchmarks/deeppcb_story.py DEEPPCB NEW_FOLDER
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

EPOCHS = "train.epochs=30"


def defectflow(folder: Path, *arguments: str | Path, code: int = 0) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "defectflow", *arguments], cwd=folder, stdout=subprocess.PIPE, text=True
    )
    if done.returncode != code:
        raise SystemExit(f"{arguments} ended with {done.returncode}, not {code}:\n{done.stdout}")
    return done.stdout


def run(project: Path, title: str, *settings: str, code: int = 0) -> None:
    options = [word for setting in settings for word in ("--set", setting)]
    result = json.loads(defectflow(project, "run", "--json", *options, code=code))
    figures = (f"{result['test'][key]:.3f}" for key in ("map50", "accuracy", "escape_rate", "overkill_rate"))
    print(f"| {title} | {result['outcome']} | {result['version']} | {' | '.join(figures)} |", flush=True)


def halve(data: Path) -> None:
    labels = data / "annotations/instances_train.json"
    document: dict[str, list[dict[str, Any]]] = json.loads(labels.read_bytes())
    removed = {image["id"]: image["file_name"] for image in document["images"][len(document["images"]) // 2 :]}
    for name in removed.values():
        (data / "train" / name).unlink()
    document["images"] = [image for image in document["images"] if image["id"] not in removed]
    document["annotations"] = [row for row in document["annotations"] if row["image_id"] not in removed]
    labels.write_text(json.dumps(document))


def main() -> None:
    source, project = (Path(argument).resolve() for argument in sys.argv[1:])
    defectflow(Path(), "init", project, "--data", source)
    halve(project / "data")
    run(project, "Half of the training boards", EPOCHS)
    shutil.copytree(source, project / "data", dirs_exist_ok=True, copy_function=shutil.copyfile)
    run(project, "All of them", EPOCHS)
    crippled = ("train.epochs=10", "train.input_size=224")
    run(project, "Crippled: a third of the size and of the epochs", *crippled, code=3)
    defectflow(project, "rollback", "--reason", "Trying the first model again")
    run(project, "After the rollback", *crippled, code=3)
    print(defectflow(project, "models"))


if __name__ == "__main__":
    main()
