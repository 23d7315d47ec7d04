"""A project's life through the real commands: train on half, add the rest, reject a crippled model, roll back.

Usage: python -m benchmarks.deeppcb_story DEEPPCB NEW_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.commands import defectflow, run
from defectflow.results import JsonObject

EPOCHS = "train.epochs=30"
CRIPPLED = ("train.epochs=5", "train.input_size=256")


def step(project: Path, title: str, expected: tuple[str, ...], *settings: str) -> str:
    result = run(project, *settings)
    figures = (f"{result['test'][key]:.3f}" for key in ("map50", "accuracy", "escape_rate", "overkill_rate"))
    print(
        f"| {title} | {result['outcome']} | {result['version']} | {' | '.join(figures)} |", *result["reasons"], sep="\n"
    )
    if result["outcome"] not in expected:
        raise SystemExit(f"Expected {' or '.join(expected)}.")
    return str(result["outcome"])


def halve(data: Path) -> None:
    labels = data / "annotations/instances_train.json"
    document: dict[str, list[JsonObject]] = json.loads(labels.read_bytes())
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
    step(project, "Half of the training boards", ("promoted",), EPOCHS)
    shutil.copytree(source, project / "data", dirs_exist_ok=True, copy_function=shutil.copyfile)
    if step(project, "All of them", ("promoted", "inconclusive"), EPOCHS) == "inconclusive":
        defectflow(project, "approve", "2", "--reason", "Fewer false alarms are worth it")
    step(project, "Crippled", ("rejected",), *CRIPPLED)
    defectflow(project, "rollback", "--reason", "Too many escapes after all")
    step(project, "After the rollback", ("unchanged",), *CRIPPLED)
    print(defectflow(project, "models"))


if __name__ == "__main__":
    main()
