"""Each case is a folder of photos, made from a public dataset, with the test set apart."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.commands import defectflow, overrides
from defectflow.data.dataset import Dataset
from defectflow.files import staged

Layout = dict[str, Sequence[Path]]
"""The images of each subfolder, such as `train/good`."""

_TEST_SHARE = 0.3


def _castings(datasets: Path, folder: str) -> tuple[list[Path], list[Path]]:
    """A folder's images to learn from, and those of the test, which no setting was tuned on."""
    files = sorted((datasets / "castings" / folder).iterdir(), key=lambda f: hashlib.sha256(f.name.encode()).digest())
    cut = round(len(files) * (1 - _TEST_SHARE))
    return files[:cut], files[cut:]


def castings(good: int | None, with_ng: bool) -> Callable[[Path, Path], Layout]:
    """So many good parts, or all that are not in the test. The run takes its validation split from them."""

    def layout(datasets: Path, _scratch: Path) -> Layout:
        ok, ok_test = _castings(datasets, "ok_front")
        ng, ng_test = _castings(datasets, "def_front")
        return {"train/good": ok[:good], "train/ng": ng if with_ng else [], "test/good": ok_test, "test/ng": ng_test}

    return layout


def tiles(datasets: Path, scratch: Path) -> Layout:
    """Split as a run would, which keeps the exposures of one tile together. Only the test keeps its defects."""
    source = datasets / "magnetic-tile"
    defectflow(scratch, "convert", source, scratch / "tiles.json", *overrides("data.unlabelled=good"))
    dataset = Dataset.load(scratch / "tiles.json", source)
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
