"""The model that is being served, and replacing it when a sound new one appears."""

import logging
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from defectflow.errors import InputError, without_passwords
from defectflow.runtime import Card, Inspector, ModelError
from defectflow.stores.pulling import Source, pull

log = logging.getLogger("defectflow.serving")


@dataclass(frozen=True)
class Model:
    alone: Inspector
    """Spreads one image over all cores."""
    beside_others: Inspector
    """Keeps to one core, which gets more images through."""

    @property
    def identity(self) -> dict[str, object]:
        return {"model": self.alone.card.lineage.get("name"), "version": self.alone.card.lineage.get("version")}


class Follower:
    """A request takes `model` once and keeps it, so a swap disturbs none."""

    def __init__(self, source: Source | Path) -> None:
        self._source = source
        self.fault: str | None = None
        """Why the last look for a new model failed, if it did."""
        try:
            self.model = self._load()
        except ModelError as error:
            raise InputError(str(error)) from error

    def look(self) -> None:
        """Whatever goes wrong, the model that works stays."""
        try:
            if self._is_outdated():
                self.model = self._load()
                log.warning("Now serving version %s.", self.model.identity["version"])
            self.fault = None
        except Exception as error:
            if self.fault != (fault := without_passwords(error)):
                log.warning("Keeping version %s: %s", self.model.identity["version"], fault)
            self.fault = fault

    def keep_looking(self, seconds: float) -> None:
        def loop() -> None:
            while not threading.Event().wait(seconds):
                self.look()

        threading.Thread(target=loop, daemon=True).start()

    def _is_outdated(self) -> bool:
        if isinstance(self._source, Path):
            return Card.load(self._source) != self.model.alone.card
        return self._source.champion() != self.model.identity["version"]

    def _load(self) -> Model:
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(self._source, Path):
                folder = self._source
            else:
                pull(self._source, folder := Path(scratch, "model"))
            model = Model(Inspector.load(folder), Inspector.load(folder, threads=1))
        if model.alone.card != model.beside_others.card:
            raise ModelError(f"{folder} was replaced while it was being read.")
        return model
