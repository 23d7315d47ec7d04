"""The folder of verdict files. Each is written as a draft, and appears by rename."""

import os
import secrets
import time
from collections.abc import Collection
from pathlib import Path

STATE_FOLDER = ".watch"
EARLIER_FOLDER = "earlier"
_DRAFT = ".draft"
_KEPT_CHARACTERS = 56  # of an earlier name, so that it fits into 255 bytes with its time


class VerdictFiles:
    """Writes the verdict for the image NAME as NAME.json. A verdict that nobody has taken is never overwritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = folder / STATE_FOLDER

    def draft(self, key: str, text: str) -> None:
        with self._draft(key).open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())

    def hand_on(self, key: str, name: str) -> None:
        """Give a draft its name. If there is no such draft, that was done before."""
        draft = self._draft(key)
        if draft.exists():
            self.retire(name)
            _make_folders(self.folder, Path(name).parent)
            draft.replace(self.folder / f"{name}.json")
        else:
            self.state.stat()  # raises if the draft is only out of reach

    def retire(self, name: str) -> None:
        """Move aside the verdict on an earlier image of this name, if it is still there."""
        verdict = self.folder / f"{name}.json"
        try:
            written = time.strftime("%Y%m%d-%H%M%S", time.localtime(verdict.stat().st_mtime))
        except FileNotFoundError:
            return
        earlier = Path(EARLIER_FOLDER, name)
        earlier = earlier.with_name(f"{earlier.name[:_KEPT_CHARACTERS]}.{written}-{secrets.token_hex(3)}.json")
        _make_folders(self.folder, earlier.parent)
        verdict.replace(self.folder / earlier)

    def delete_drafts(self, but: Collection[str]) -> None:
        for draft in self.state.glob(f"*{_DRAFT}"):
            if draft.stem not in but:
                draft.unlink()

    def _draft(self, key: str) -> Path:
        return self.state / f"{key}{_DRAFT}"


def _make_folders(root: Path, below: Path) -> None:
    """Make the folders below `root`, but never `root` itself, which may be a share that is away."""
    for depth in range(1, len(below.parts) + 1):
        root.joinpath(*below.parts[:depth]).mkdir(exist_ok=True)
