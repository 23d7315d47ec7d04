"""The setting `data.classes`, which renames, merges and ignores classes without touching a file."""

from collections.abc import Mapping

from defectflow.data.formats.entry import fold


class Renaming:
    """The new name of each class. Names match whatever their case and spacing, and each is replaced once."""

    def __init__(self, classes: Mapping[str, str | None]) -> None:
        self._new = {fold(name): new for name, new in classes.items()}
        self._results = {fold(new): new for new in classes.values() if new}

    def of_label(self, name: str) -> str | None:
        """Return the class that a name in a label file stands for, or None if it is ignored."""
        new = self._new.get(fold(name), name)
        return new and self._results.get(fold(new), new)

    def of_model(self, name: str) -> str | None:
        """Return today's name for a model's class, or None if it is ignored.

        The model may have been trained under the same setting, so a name that the setting gives out stays.
        """
        return self._results.get(fold(name)) or self.of_label(name)
