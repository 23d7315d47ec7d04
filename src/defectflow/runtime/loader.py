"""Importing a model folder's own copy of the runtime, beside any others in the process.

A copy of this file is the module that MLflow imports from a model folder. The first copy that a process imports
loads every later model too. So it uses the standard library alone, and what it expects of a folder never changes.
"""

import hashlib
import importlib
import importlib.abc
import importlib.util
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

RUNTIME_PACKAGE = "defectflow_runtime"
_IMPORTING = threading.Lock()


def load_runtime(folder: str | os.PathLike[str]) -> ModuleType:
    """Import the `defectflow_runtime` of a model folder, under a name that only the same code shares.

    Nothing is written to the folder, which may be deleted afterwards. The package's classes, its exceptions too, are
    not those of any other runtime. Raises ImportError if the folder holds no runtime.
    """
    package = Path(folder) / RUNTIME_PACKAGE
    sources = {file.stem: file.read_bytes() for file in sorted(package.glob("[!.]*.py"))}
    if "__init__" not in sources:
        raise ImportError(f"{folder} is not a whole model folder: it has no {RUNTIME_PACKAGE}.")
    name = f"{RUNTIME_PACKAGE}_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    with _IMPORTING:
        if name not in sys.modules:
            sys.meta_path.insert(0, _MemoryImporter(name, package, sources))
        return importlib.import_module(name)


class _MemoryImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports one flat package from sources that were read already."""

    def __init__(self, name: str, package: Path, sources: dict[str, bytes]) -> None:
        self._name = name
        self._package = package
        self._sources = sources

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self._name or self._stem(fullname) not in self._sources:
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=fullname == self._name)

    def exec_module(self, module: ModuleType) -> None:
        stem = self._stem(module.__name__)
        module.__file__ = str(self._package / f"{stem}.py")
        exec(compile(self._sources[stem], module.__file__, "exec"), vars(module))

    @staticmethod
    def _stem(fullname: str) -> str:
        return fullname.partition(".")[2] or "__init__"


def _load_pyfunc(folder: str) -> Any:
    """The entry point that MLflow calls."""
    return importlib.import_module(f"{load_runtime(folder).__name__}.pyfunc")._load_pyfunc(folder)
