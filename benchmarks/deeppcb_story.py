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
CRIPPLED = ("train.epochs=5", "train.input_size=256")


def defectflow(folder: Path, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", "defectflow", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 3):
        raise SystemExit(f"{arguments} ended with {done.returncode}.")
    return done.stdout


def run(project: Path, title: str, expected: tuple[str, ...], *settings: str) -> str:
    result = json.loads(defectflow(project, "run", "--json", *(word for s in settings for word in ("--set", s))))
    figures = (f"{result['test'][key]:.3f}" for key in ("map50", "accuracy", "escape_rate", "overkill_rate"))
    print(
        f"| {title} | {result['outcome']} | {result['version']} | {' | '.join(figures)} |", *result["reasons"], sep="\n"
    )
    if result["outcome"] not in expected:
        raise SystemExit(f"Expected {' or '.join(expected)}.")
    return str(result["outcome"])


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
    run(project, "Half of the training boards", ("promoted",), EPOCHS)
    shutil.copytree(source, project / "data", dirs_exist_ok=True, copy_function=shutil.copyfile)
    if run(project, "All of them", ("promoted", "inconclusive"), EPOCHS) == "inconclusive":
        defectflow(project, "approve", "2", "--reason", "Fewer false alarms are worth it")
    run(project, "Crippled", ("rejected",), *CRIPPLED)
    defectflow(project, "rollback", "--reason", "Too many escapes after all")
    run(project, "After the rollback", ("unchanged",), *CRIPPLED)
    print(defectflow(project, "models"))


if __name__ == "__main__":
    main()
