"""Leave one class out of a detector's training, and judge its parts with and without train.unknown_defects."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.commands import defectflow, overrides, run
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.evaluation.latency import latency
from defectflow.project import Project
from defectflow.runtime import Inspector
from defectflow.stores.connection import connect
from defectflow.stores.tracking import MODEL_FOLDER


def project_without(name: str, source: Path, work: Path, files: str, settings: Sequence[str]) -> list[Example]:
    """Make a project in `work` of the parts that never show the class. Return the images with that class alone."""
    work.mkdir(parents=True)
    defectflow(work, "convert", source, work / "all.json", *overrides(*settings))
    dataset = Dataset.load(work / "all.json", source)
    used = [example for example in dataset.examples if example.split and example.path.match(files)]
    unknown = [example for example in used if example.defect_classes(dataset.good_classes) == {name}]
    if not unknown:
        classes = sorted({each for example in used for each in example.defect_classes(dataset.good_classes)})
        raise SystemExit(f"No image shows {name} as its only defect. The defect classes are {', '.join(classes)}.")
    groups = {example.group for example in used if name in example.classes}
    others = [example for example in used if example.group not in groups]
    for example in others:
        (work / "photos" / example.file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(example.path, work / "photos" / example.file)
    Dataset(others, dataset.good_classes, []).save(work / "photos/annotations.json")
    defectflow(work, "init", "project", "--data", "photos")
    return unknown


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.unknown_defects", description=__doc__)
    parser.add_argument("source", type=lambda text: Path(text).resolve(), metavar="DATASET")
    parser.add_argument("name", metavar="CLASS")
    parser.add_argument("work", type=lambda text: Path(text).resolve(), metavar="NEW_FOLDER")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--files", default="*", metavar="PATTERN", help="use only these images, for a shorter run")
    options = parser.parse_args()
    unknown = project_without(options.name, options.source, options.work, options.files, options.settings)
    project = options.work / "project"
    print(f"| train.unknown_defects | {options.name} escapes | Other escapes | Overkill | File to verdict |")
    for value in ("false", "true"):  # the second run reuses the first one's detector
        result = run(project, *options.settings, f"train.unknown_defects={value}")
        (options.work / value).mkdir()
        model = connect(Project.open(project)).download_artifacts(
            result["run_id"], MODEL_FOLDER, str(options.work / value)
        )
        inspector = Inspector.load(model, threads=1)
        escapes = sum(inspector.inspect(example.path).verdict == "OK" for example in unknown)
        test = result["test"]
        rates = f"{test['escape_rate']:.1%} | {test['overkill_rate']:.1%}"
        print(
            f"| {value} | {escapes} of {len(unknown)} | {rates} | {latency(inspector, unknown)[0]:.1f} ms |", flush=True
        )


if __name__ == "__main__":
    main()
