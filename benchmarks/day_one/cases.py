"""Each case is a folder of photos, made from a public dataset, with the test set apart."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.files import staged

Layout = dict[str, Sequence[Path]]
"""The images of each subfolder, such as `train/good`."""

_TEST_SHARE = 0.3


def _dataset(source: Path, scratch: Path, setting: str) -> Dataset:
    defectflow(scratch, "convert", source, scratch / "source.json", *overrides(setting))
    return Dataset.load(scratch / "source.json", source)


def _apart(examples: list[Example]) -> tuple[list[Path], list[Path]]:
    """The images to learn and tune on, and the test's. That gets whole groups, each as likely whatever its size."""

    def draw(text: str) -> float:
        return int.from_bytes(hashlib.sha256(text.encode()).digest()) / 2**256

    ordered = sorted(examples, key=lambda example: draw(example.path.name))
    return (
        [each.path for each in ordered if draw(each.group) >= _TEST_SHARE],
        [each.path for each in ordered if draw(each.group) < _TEST_SHARE],
    )


def castings(good: int | None, with_ng: bool) -> Callable[[Path, Path], Layout]:
    """So many good images, or all that are not held back. The run takes its validation split from them."""

    def layout(datasets: Path, scratch: Path) -> Layout:
        dataset = _dataset(datasets / "castings", scratch, "data.folder_labels={ok_front: good, def_front: defect}")
        ok, ok_test = _apart([each for each in dataset.examples if not each.is_defective(())])
        ng, ng_test = _apart([each for each in dataset.examples if each.is_defective(())])
        return {"train/good": ok[:good], "train/ng": ng if with_ng else [], "test/good": ok_test, "test/ng": ng_test}

    return layout


def tiles(datasets: Path, scratch: Path) -> Layout:
    """Split as a run would, which keeps the exposures of one tile together. Only the test keeps its defects."""
    dataset = _dataset(datasets / "magnetic-tile", scratch, "data.unlabelled=good")
    layout: Layout = {
        f"{split}/good": [each.path for each in dataset.split(split) if each.file.startswith("MT_Free")]
        for split in ("train", "val", "test")
    }
    return layout | {"test/ng": [each.path for each in dataset.split("test") if not each.file.startswith("MT_Free")]}


CASES = {
    "bottle": None,
    "castings-15": castings(15, with_ng=False),
    "castings-150": castings(150, with_ng=False),
    "castings-both": castings(None, with_ng=True),
    "magnetic-tile": tiles,
}
"""A case without a layout is the dataset as it is."""


def photos(name: str, datasets: Path, work: Path) -> Path:
    """Return a case's folder of photos, and make it if need be."""
    layout = CASES[name]
    if layout is None:
        return datasets / name
    folder = work / "photos"
    if not folder.exists():
        with staged(folder) as draft:
            for subfolder, files in layout(datasets, work).items():
                for file in files:
                    (draft / subfolder).mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, draft / subfolder / file.name)
    return folder
