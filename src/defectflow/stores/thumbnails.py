"""The thumbnails of all images that a model's runs have learned from, each stored once.

They lie in an MLflow experiment of their own, a run to each batch of new images. Every machine that shares the
registry reaches them there, and deleting a training run does not touch them.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from defectflow.data.examples import Example
from defectflow.data.splits.exposure import load_thumbnails, save_thumbnails, thumbnails_of
from defectflow.data.splits.likeness import Thumbnail
from defectflow.files import write_atomically
from defectflow.project import Project
from defectflow.stores.experiments import list_runs
from defectflow.stores.tracking import Run

_BATCH = 5000  # images, or 20 MB: the most that is downloaded to look at one
_DIGESTS = "digests.txt"
_THUMBNAILS = "thumbnails.npz"
_NOTE = "Thumbnails of training images. The gate needs them to know copies of images that have since been deleted."


class ThumbnailStore:
    """The thumbnails that the runs of one model share."""

    def __init__(self, project: Project) -> None:
        self._project = project.changed({"model.name": f"{project.params.model.name[:180]}.thumbnails"})

    def add(self, examples: Sequence[Example]) -> None:
        """Store the thumbnails that are not there yet."""
        stored = set[str]().union(*self._batches().values())
        new = [example for example in examples if example.digest not in stored]
        for start in range(0, len(new), _BATCH):
            thumbnails = thumbnails_of(new[start : start + _BATCH])
            run = Run.start(self._project, "thumbnails", {"mlflow.note.content": _NOTE})
            run.set_status("FINISHED")  # at once, so that a kill leaves nothing RUNNING; the tag says when it is whole
            with tempfile.TemporaryDirectory() as scratch:
                save_thumbnails(thumbnails, Path(scratch, _THUMBNAILS))
                run.log_files(Path(scratch, _THUMBNAILS))
            run.log_text("\n".join(thumbnails), _DIGESTS)
            run.log_tags({"whole": "true"})

    def find(self, digests: set[str]) -> dict[str, Thumbnail]:
        """Return those of the thumbnails that are stored."""
        found: dict[str, Thumbnail] = {}
        for run_id, held in self._batches().items():
            if wanted := (held & digests) - found.keys():
                with tempfile.TemporaryDirectory() as scratch:
                    found |= load_thumbnails(Run(self._project, run_id).download(_THUMBNAILS, Path(scratch)), wanted)
        return found

    def _batches(self) -> dict[str, set[str]]:
        """Return each run's digests. A run never changes, so its list is downloaded once."""
        batches = {}
        for listing in list_runs(self._project, "tags.whole = 'true'"):
            cached = self._project.state / "thumbnail-lists" / listing.id
            if not cached.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    downloaded = Run(self._project, listing.id).download(_DIGESTS, Path(scratch))
                    write_atomically(cached, downloaded.read_text())
            batches[listing.id] = set(cached.read_text().split())
        return batches
