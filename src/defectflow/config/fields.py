"""The building blocks of the settings' schema."""

import re
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
S3_URL = re.compile(r"s3://([\w.-]+)(?:/+(.*?))?/*", re.IGNORECASE)
"""Its groups are the bucket and the path."""


def _in_s3(url: str) -> str:
    if not S3_URL.fullmatch(url):
        raise ValueError("Write it as s3://bucket/path, and give credentials in environment variables")
    return url


def require_prefix_or_folder(address: str) -> str:
    """Return an S3 prefix or a folder's path as it is. Any other URL, which would pass for a path, is a ValueError."""
    looks_like_url = re.match(r"[ '\"]*(\w[\w+.-]+:|s3;?//)", address, re.IGNORECASE)
    has_control_characters = re.search(r"[\x00-\x1f]", address)  # as "D:\new" has, in YAML's double quotes
    if not S3_URL.fullmatch(address) and (looks_like_url or has_control_characters or not address.strip()):
        raise ValueError("Give a folder's path, such as that of a mounted share, or s3://bucket/path")
    return address


S3Prefix = Annotated[str, AfterValidator(_in_s3)]
PrefixOrFolder = Annotated[str, AfterValidator(require_prefix_or_folder)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def choices(options: Any) -> str:
    *others, last = get_args(options)
    return f"{', '.join(others)} or {last}"
