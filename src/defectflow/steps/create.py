"""Making a project."""

import re
import secrets
import shutil
from pathlib import Path

from defectflow.config.loading import template
from defectflow.data.listing import list_files
from defectflow.data.sample import write_sample
from defectflow.errors import InputError
from defectflow.files import staged, write_atomically
from defectflow.project import PARAMS_FILE, Project
from defectflow.stores.versioning import add_version


def create_project(folder: Path, data: Path | None) -> Project:
    """Copy `data`, or generate the sample, into `folder`. A params.yaml that is there already is kept."""
    root = folder.resolve()
    target = root / "data"
    if root.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    in_place = data is not None and data.resolve() == target.resolve()
    if not in_place and target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists already, and is never overwritten. To use it, add --data {target}")
    files = list_files(data) if data else []
    if not in_place:
        with staged(target) as draft:
            if data is None:
                write_sample(draft)
            else:
                for file in files:
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(data / file, draft / file)
    if not (root / PARAMS_FILE).exists():
        # The suffix keeps two projects with one folder name apart in a shared registry.
        name = re.sub(r"[^\w.-]+", "-", root.name).strip(".-")[:100] or "defectflow"
        write_atomically(root / PARAMS_FILE, template(f"{name}-{secrets.token_hex(2)}"))
    ignore = root / ".gitignore"
    if b"/data" not in (lines := ignore.read_bytes().splitlines() if ignore.exists() else []):
        ignore.write_bytes(b"\n".join([*lines, b"/data", b""]))
    project = Project.open(root)
    add_version(project)
    return project
