"""Takes the package and the licence from the repository into the small distribution, so that they exist once."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FromRepository(BuildHookInterface):
    """Adds the files from the folder above. An sdist has no such folder, so it carries them itself."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        root = here if (here / "PKG-INFO").exists() else here.parent
        package = str(root / "src" / "defectflow")
        licence = str(root / "LICENSE")
        if self.target_name == "sdist":
            build_data["force_include"].update({package: "src/defectflow", licence: "LICENSE"})
        else:
            build_data["force_include"][package] = "defectflow"
            build_data["extra_metadata"][licence] = "LICENSE"
