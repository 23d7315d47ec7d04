"""A project folder: where things are in it, its locks, and digests of all that decides a run."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from defectflow import __version__
from defectflow.config.loading import read_values, resolve
from defectflow.config.recipes import BASELINES
from defectflow.config.schema import Params
from defectflow.data.listing import list_files, status_digest
from defectflow.errors import InputError, ServiceError
from defectflow.files import write_atomically
from defectflow.results import JsonObject

PARAMS_FILE = "params.yaml"
STATE_FOLDER = ".defectflow"
_NAMED_STARTS = ("pretrained", "random", "champion")  # any other train.weights is a file
RESTORE_NAME = (
    f"Restore {PARAMS_FILE} from git, or put the line 'model.name: NAME' in it. The project's reports give the name "
    "that it has had, which is 'defectflow' if it never set one."
)


def digest(*values: object) -> str:
    """Return a short digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str | None:
    """Return a digest of a text file, whatever line ends git has given it, or None if there is no file."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if path.exists() else None


@cache
def code_version() -> str:
    """Return the release's number, with a digest of the source that is really installed."""
    specs = filter(None, map(find_spec, ("defectflow", "defectflow_flows")))
    files = [file for spec in specs for file in sorted(Path(spec.origin or "").parent.rglob("*.py"))]
    return f"{__version__}+{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"


def servers() -> list[str | None]:
    """Return the MLflow servers that the environment names. A job's record of its runs holds for these only."""
    return [os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")]


@dataclass(frozen=True)
class Project:
    """A project folder, with its settings."""

    root: Path
    values: JsonObject
    """What the user has set, by `section.key`."""
    params: Params

    @classmethod
    def open(cls, folder: str | os.PathLike[str] = ".", overrides: Iterable[str] = ()) -> Self:
        """Read a project's params.yaml, with overrides in the form `section.key=value`."""
        root = Path(folder).resolve()
        if not (root / PARAMS_FILE).is_file():
            raise InputError(f"{root} is not a project: it has no {PARAMS_FILE}. Make one with 'defectflow init'.")
        project = cls.of(root, read_values(root / PARAMS_FILE, overrides))
        if project.values.get("model.name") is None:
            raise InputError(f"{root / PARAMS_FILE} does not set model.name, the name in the registry. {RESTORE_NAME}")
        return project

    @classmethod
    def of(cls, root: Path, values: JsonObject) -> Self:
        """Make a project of the settings that a user has set. A file of weights is looked for from `root`."""
        weights = resolve(values).train.weights
        if weights not in _NAMED_STARTS:
            values = {**values, "train.weights": str(root / Path(weights).expanduser())}
        return cls(root, values, resolve(values))

    def changed(self, values: JsonObject) -> Self:
        """Return the project as it would be if the user had set these values too."""
        return self.of(self.root, {**self.values, **values})

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def ledger(self) -> Path:
        return self.root / "splits.json"

    @property
    def state(self) -> Path:
        """The folder of embedded state. It is made on first use, and keeps itself out of git."""
        folder = self.root / STATE_FOLDER
        if not (folder / ".gitignore").exists():
            write_atomically(folder / ".gitignore", "*\n")
        return folder

    @property
    def unfinished(self) -> Path:
        """A file that exists while a flow works here, and stays if that is killed or a service fails."""
        return self.state / "unfinished"

    @property
    def place(self) -> str:
        """A name that stands for this folder on this machine."""
        return f"folder-{digest(platform.node(), str(self.root))[:8]}"

    @contextmanager
    def lock(self, job: str, seconds: float = 0) -> Iterator[None]:
        """Hold an operating-system lock, which dies with its process. The same thread may take it again."""
        path = self.state / f"{job}.lock"
        holder = path.with_suffix(".pid")
        lock = FileLock(path, is_singleton=True)
        try:
            lock.acquire(timeout=seconds)
        except Timeout as error:
            who = f"Process {holder.read_text()}" if holder.exists() else "Another process"
            raise ServiceError(f"{who} holds the {job} lock of {self.root}. Try again when it has ended.") from error
        try:
            holder.write_text(str(os.getpid()))
            yield
        finally:
            lock.release()

    def with_recipe(self, entry: str) -> Self:
        """Return the project with another recipe: a name, perhaps with changes, as in `yolov3:box_loss=giou`."""
        name, *changes = entry.split(":")
        own = read_values(None, (f"train.{change.removeprefix('train.')}" for change in changes))
        return self.changed({"train.recipe": name, **own})

    def require_shippable(self) -> None:
        """Refuse a recipe that is only a baseline for comparisons."""
        recipe = self.params.train.recipe
        if recipe in BASELINES:
            raise InputError(f"train.recipe {recipe} is a baseline for 'defectflow ablate', and cannot be shipped.")

    def weights_digest(self) -> str:
        """Return a text that stands for `train.weights`: a digest of its content if it is a file.

        Which version is champion does not count, or each promotion would call for another run on the same data.
        """
        weights = self.params.train.weights
        if weights in _NAMED_STARTS:
            return weights
        if not Path(weights).is_file():
            raise InputError(f"train.weights must be pretrained, random, champion or a file, and {weights} is no file.")
        return hashlib.sha256(Path(weights).read_bytes()).hexdigest()

    def job_digest(self) -> str:
        """Return a digest of all that decides a run besides its data: settings, code, and the registry."""
        settings = self.params.model_dump(
            mode="json", exclude={"train": {"weights"}, "data": {"confirm_labels"}, "dask": True}
        )
        return digest(settings, self.weights_digest(), code_version(), servers())

    def data_status(self) -> str:
        """Return a digest of the data files' status, which changes with any edit and reads no content."""
        if not self.data.exists():
            raise InputError(
                f"{self.data} does not exist. Put the labelled images there, or run 'defectflow init . --data PATH'."
            )
        return status_digest(self.data, list_files(self.data))
