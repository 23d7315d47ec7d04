"""Keeping a project's DVC files such that DVC's own commands do the right thing. It does not import DVC."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

from configobj import ConfigObj, ConfigObjError  # type: ignore[import-untyped]

from defectflow.errors import InputError
from defectflow.files import staged, write_atomically
from defectflow.project import Project
from defectflow.runtime.images import SYSTEM_NAMES

REMOTE = "defectflow"
POINTER_PATTERNS = ("*.dvc", "dvc.yaml", "dvc.lock")
"""Files that a folder keeps from an earlier life under DVC. They are no part of a version."""


def configure_dvc(project: Project) -> None:
    """Bring DVC's files into line with `data.remote` and with whether the project is in git.

    What the user has put there stays, and a file that is right already is not touched.
    """
    root = project.root
    ignored = (".*", *map(_any_case, sorted(SYSTEM_NAMES)), *POINTER_PATTERNS)
    _add_lines(root / ".dvcignore", [f"/data/**/{pattern}" for pattern in ignored])
    _add_lines(root / ".dvc/.gitignore", ["/cache", "/config.local", "/tmp"])
    _add_lines(root / ".gitignore", ["/data"])

    with _editing(root / ".dvc/config") as shared:
        core = shared["core"]
        core.pop("no_scm", None)
        core.setdefault("analytics", "false")
        core.setdefault("check_update", "false")
        if url := project.params.data.remote:
            core.setdefault("remote", REMOTE)
            remote = shared.setdefault(f'remote "{REMOTE}"', {})
            is_relative = "://" not in url and not Path(url).expanduser().is_absolute()
            remote["url"] = PurePath("..", url).as_posix() if is_relative else url  # DVC starts from .dvc/
            remote.setdefault("verify", "true")

    # Outside git DVC needs no_scm. Inside, it would make `dvc gc` overlook every commit, so it is never committed.
    with _editing(root / ".dvc/config.local") as local:
        if _is_in_git(root):
            local["core"].pop("no_scm", None)
        else:
            local["core"]["no_scm"] = "true"


def remote_url(project: Project) -> str | None:
    """Return `data.remote`, with a folder as an absolute path."""
    url = project.params.data.remote
    return url if not url or "://" in url else str(project.root / Path(url).expanduser())


def _is_in_git(root: Path) -> bool:
    """Whether `root` lies in a repository that does not ignore it, as a scratch folder may be."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return False
    if not shutil.which("git"):
        return True
    return subprocess.run(["git", "check-ignore", "--quiet", "data.dvc"], cwd=root, capture_output=True).returncode != 0


def _any_case(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in name)


def _add_lines(path: Path, wanted: Sequence[str]) -> None:
    lines = path.read_bytes().splitlines() if path.exists() else []
    if missing := [line.encode() for line in wanted if line.encode() not in lines]:
        with staged(path) as draft:
            draft.write_bytes(b"\n".join([*lines, *missing, b""]))


@contextmanager
def _editing(path: Path) -> Iterator[ConfigObj]:
    """Yield a DVC config file with a `core` section, and write it back if it was changed."""
    try:
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        config = ConfigObj(lines, interpolation=False, indent_type="    ")
    except (ConfigObjError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    config.setdefault("core", {})
    before = config.dict()
    yield config
    if config.dict() != before:
        write_atomically(path, "\n".join(config.write()) + "\n")
