"""Making a project."""

import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from defectflow.config.loading import as_yaml, read_values, template
from defectflow.data.listing import list_files
from defectflow.data.sample import write_sample
from defectflow.data.spot_welds import write_spot_welds
from defectflow.errors import InputError
from defectflow.files import staged, write_atomically
from defectflow.project import PARAMS_FILE, RESTORE_NAME, STATE_FOLDER, Project
from defectflow.stores.versioning import add_version

_SAMPLES = {"weld-seams": write_sample, "spot-welds": write_spot_welds}


def create_project(folder: Path, data: Path | None, sample: str = "weld-seams") -> Project:
    """Copy `data`, or generate the named sample, into `folder`. A params.yaml that is there already is kept."""
    root = folder.resolve()
    target = root / "data"
    if root.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    in_place = data is not None and data.resolve() == target.resolve()
    if not in_place and target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} exists already, and is never overwritten. To use it, add --data {target}")
    files = list_files(data) if data else []
    _name_model(root)
    project = Project.open(root)
    if not in_place:
        with staged(target) as draft:
            if data is None:
                _SAMPLES[sample](draft)
            else:
                for file in files:
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(data / file, draft / file)
    add_version(project)
    return project


def _name_model(root: Path) -> None:
    """Write params.yaml, or add the model's name to one that the user has prepared without it."""
    path = root / PARAMS_FILE
    stem = re.sub(r"[^\w.-]+", "-", root.name).strip(".-")[:100] or "defectflow"
    name = f"{stem}-{secrets.token_hex(2)}"  # the suffix keeps two folders of one name apart in a shared registry
    has_history = (root / STATE_FOLDER / "mlflow.db").exists() or (root / "splits.json").exists()
    if not path.exists():
        if has_history:
            raise InputError(f"{root} has been a project, and a new name would lose its champion. {RESTORE_NAME}")
        write_atomically(path, template(name))
    elif "model.name" not in read_values(path) and not has_history:
        with staged(path) as draft:
            draft.write_bytes(path.read_bytes() + f"\nmodel.name: {as_yaml(name)}\n".encode())
            if not _holds(draft, read_values(path) | {"model.name": name}):  # as in UTF-16, or in one pair of braces
                raise InputError(f"{path} does not set model.name, the name in the registry. Add one, such as {name}.")


def _holds(path: Path, values: Mapping[str, object]) -> bool:
    try:
        return read_values(path) == values
    except InputError:
        return False
