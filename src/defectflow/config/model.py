"""The settings under `model`."""

import re
import unicodedata

from pydantic import field_validator

from defectflow.config.fields import PrefixOrFolder, Section, setting


class ModelParams(Section):
    name: str = setting("defectflow", "the name in the registry")
    publish: PrefixOrFolder | None = setting(None, "a folder or an s3://bucket/path that gets every champion")

    @field_validator("name")
    @classmethod
    def _is_plain(cls, value: str) -> str:
        unmarked = "".join(char for char in value if not unicodedata.category(char).startswith("M"))
        # One model has one name, however an accent is encoded.
        name = value if unmarked == value else unicodedata.normalize("NFC", value)
        if len(name) > 200 or not re.fullmatch(r"\w[\w. -]*", unmarked):
            raise ValueError("Use up to 200 letters, digits, spaces, dots and dashes")
        return name
