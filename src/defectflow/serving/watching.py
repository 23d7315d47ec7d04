"""The model that is being served, and replacing it when a sound new one appears."""

import logging
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from defectflow.errors import InputError, without_passwords
from defectflow.files import recover
from defectflow.runtime import Card, Inspector, ModelError
from defectflow.stores.pulling import Source, pull

log = logging.getLogger("defectflow.serving")

Offer = Card | tuple[int, str] | None
"""What tells a source's model from any other: a folder's card, or a champion's number with its checksum."""


class Identity(TypedDict):
    """The registered name and version of a model. A model that was never registered has neither."""

    model: str | None
    version: int | None


@dataclass(frozen=True)
class Model:
    """A loaded model, ready for one request or for many at once."""

    alone: Inspector
    """Spreads one image over all cores."""
    beside_others: Inspector
    """Keeps to one core, which gets more images through."""
    offer: Offer

    @property
    def identity(self) -> Identity:
        return {"model": self.alone.card.lineage.get("name"), "version": self.alone.card.lineage.get("version")}


class ModelWatcher:
    """Holds the newest sound model of a source. A request takes `model` once and keeps it, so a swap disturbs none."""

    def __init__(self, source: Source | Path) -> None:
        self._source = source
        self.fault: str | None = None
        """Why the last look for a new model failed, if it did."""
        if isinstance(source, Path):
            recover(source.resolve())  # on Windows, a power cut during a pull can leave the model under another name
        try:
            self.model = self._load(self._offered())
        except ModelError as error:
            raise InputError(str(error)) from error

    def look(self) -> None:
        """Swap in the source's model if it is a new one. Whatever goes wrong, the model that works stays."""
        try:
            offer = self._offered()
            if offer != self.model.offer:
                self.model = self._successor(offer)
                log.warning("Now serving version %s.", self.model.identity["version"])
            self.fault = None
        except Exception as error:
            fault = without_passwords(error)
            if fault != self.fault:
                log.warning("Keeping version %s: %s", self.model.identity["version"], fault)
            self.fault = fault

    def keep_looking(self, seconds: float) -> None:
        def loop() -> None:
            while not threading.Event().wait(seconds):
                self.look()

        threading.Thread(target=loop, daemon=True).start()

    def _offered(self) -> Offer:
        if isinstance(self._source, Path):
            return Card.load(self._source)
        champion = self._source.champion()
        return None if champion is None else (champion, self._source.checksum(champion))

    def _successor(self, offer: Offer) -> Model:
        """Load the new model. A card of format 1 has no checksum, but an edit shows against the one being served."""
        model = self._load(offer)
        new = model.alone.card
        old = self.model.alone.card
        if new.format == 1 and new.lineage == old.lineage and new.fingerprint != old.fingerprint:
            raise ModelError("The model's card was edited: it names the same version, but would judge differently.")
        return model

    def _load(self, offer: Offer) -> Model:
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(self._source, Path):
                folder = self._source
            else:
                folder = Path(scratch, "model")
                pull(self._source, folder, offer[0] if isinstance(offer, tuple) else None)
            alone = Inspector.load(folder)
            beside_others = Inspector.load(folder, threads=1)
        if alone.card != beside_others.card:
            raise ModelError(f"{folder} was replaced while it was being read.")
        return Model(alone, beside_others, alone.card if isinstance(offer, Card) else offer)
