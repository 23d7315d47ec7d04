"""The settings under `model`."""

import re

from pydantic import field_validator

from defectflow.config.fields import S3Prefix, Section, setting


class ModelParams(Section):
    name: str = setting("defectflow", "the name in the registry")
    publish: S3Prefix | None = setting(None, "an s3://bucket/path that gets every champion")

    @field_validator("name")
    @classmethod
    def _is_plain(cls, value: str) -> str:
        if not re.fullmatch(r"\w[\w. -]{0,199}", value):
            raise ValueError("Use up to 200 letters, digits, spaces, dots and dashes")
        return value
