"""A project folder: where things are in it, its locks, and whether anything changed since its last run."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from defectflow import __version__
from defectflow.config.loading import read_values, resolve
from defectflow.config.recipes import BASELINES
from defectflow.config.schema import Params
from defectflow.data.listing import list_files, status_digest
from defectflow.errors import InputError, ServiceError
from defectflow.files import write_atomically

PARAMS_FILE = "params.yaml"
STATE_FOLDER = ".defectflow"
RESTORE_NAME = (
    f"Restore {PARAMS_FILE} from git, or put the line 'model.name: NAME' in it. The project's reports give the name "
    "that it has had, which is 'defectflow' if it never set one."
)


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str | None:
    """Return a digest of a text file, whatever line ends git has given it, or None if there is no file."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if path.exists() else None


@cache
def code_version() -> str:
    """The release, and a digest of the source that is really installed."""
    specs = [spec for name in ("defectflow", "defectflow_flows") if (spec := find_spec(name))]
    files = [file for spec in specs for file in sorted(Path(spec.origin or "").parent.rglob("*.py"))]
    return f"{__version__}+{hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:12]}"


def servers() -> list[str | None]:
    """A job's record of its MLflow runs holds for these only."""
    return [os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")]


@dataclass(frozen=True)
class Project:
    root: Path
    values: Mapping[str, Any]
    """What the user has set, by `section.key`."""
    params: Params

    @classmethod
    def open(cls, folder: str | os.PathLike[str] = ".", overrides: Iterable[str] = ()) -> Self:
        root = Path(folder).resolve()
        if not (root / PARAMS_FILE).is_file():
            raise InputError(f"{root} is not a project: it has no {PARAMS_FILE}. Make one with 'defectflow init'.")
        project = cls.of(root, read_values(root / PARAMS_FILE, overrides))
        if project.values.get("model.name") is None:
            raise InputError(f"{root / PARAMS_FILE} does not set model.name, the name in the registry. {RESTORE_NAME}")
        return project

    @classmethod
    def of(cls, root: Path, values: Mapping[str, Any]) -> Self:
        if (weights := resolve(values).train.weights) not in ("pretrained", "random"):
            values = {**values, "train.weights": str(root / Path(weights).expanduser())}
        return cls(root, values, resolve(values))

    def changed(self, values: Mapping[str, Any]) -> Self:
        """As if the user had set these too."""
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
        """Stands for this folder on this machine."""
        return f"folder-{digest(platform.node(), str(self.root))[:8]}"

    @contextmanager
    def lock(self, job: str, seconds: float = 0) -> Iterator[None]:
        """An operating-system lock, so it dies with its process. One thread may take it again."""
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
        """`entry` is a recipe's name, perhaps followed by changes of its own: `yolov3:box_loss=giou:zoom=1`."""
        name, *changes = entry.split(":")
        own = read_values(None, (f"train.{change.removeprefix('train.')}" for change in changes))
        return self.changed({"train.recipe": name, **own})

    def require_shippable(self) -> None:
        if (recipe := self.params.train.recipe) in BASELINES:
            raise InputError(f"train.recipe {recipe} is a baseline for 'defectflow ablate', and cannot be shipped.")

    def weights_digest(self) -> str:
        """Stands for `train.weights`: by content if that is a file."""
        weights = self.params.train.weights
        if weights in ("pretrained", "random"):
            return weights
        if not Path(weights).is_file():
            raise InputError(f"train.weights must be 'pretrained', 'random' or a file, and {weights} is no file.")
        return hashlib.sha256(Path(weights).read_bytes()).hexdigest()

    def job_digest(self) -> str:
        """Of all that decides a run besides its data: settings, code, and which registry it is for."""
        settings = self.params.model_dump(
            mode="json", exclude={"train": {"weights"}, "data": {"confirm_labels"}, "dask": True}
        )
        return digest(settings, self.weights_digest(), code_version(), servers())

    def data_status(self) -> str:
        if not self.data.exists():
            raise InputError(
                f"{self.data} does not exist. Put the labelled images there, or run 'defectflow init . --data PATH'."
            )
        return status_digest(self.data, list_files(self.data))

    def unchanged(self, key: str, value: str) -> dict[str, Any] | None:
        """The last run's result, if it had the same job and splits, and the same `status` or `dataset`."""
        path = self.state / "last-run.json"
        last = json.loads(path.read_bytes()) if path.exists() else {}
        if last.get("job") != self.job_digest() or last.get(key) != value:
            return None
        if last.get("splits") != file_digest(self.ledger):
            return None
        result: dict[str, Any] = last["result"]
        report = str(self.state / "reports" / Path(result["report"]).name)  # the project may have moved
        return result | {"outcome": "unchanged", "last_outcome": result["outcome"], "report": report}

    def remember(self, status: str, result: dict[str, Any]) -> None:
        finished = {k: v for k, v in result.items() if k != "last_outcome"}
        finished["outcome"] = result.get("last_outcome", result["outcome"])
        last = {"job": self.job_digest(), "status": status, "dataset": result["dataset"], "result": finished}
        last["splits"] = file_digest(self.ledger)
        write_atomically(self.state / "last-run.json", json.dumps(last, indent=2))
