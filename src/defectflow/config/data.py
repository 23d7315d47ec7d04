"""The settings under `data`."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from defectflow.config.fields import AnyCase, Positive, S3Prefix, Section, Share, setting

Name = Annotated[str, Field(min_length=1)]


class DataParams(Section):
    source: S3Prefix | None = setting(None, "an s3://bucket/path from which each run takes new files")
    remote: str | None = setting(None, "a DVC remote, such as s3://bucket/path, that gets every version")
    annotations: str | None = setting(None, "of rival labels, the format, file or folder to use")
    unlabelled: Annotated[Literal["good", "skip"] | None, AnyCase] = setting(
        None, "good or skip: what an image without a label is; unset, it stops the run"
    )
    folder_labels: dict[Name, Name] = setting(
        {}, "{folder: class, or good}: the verdict of the images in it that have no label file"
    )
    classes: dict[Name, Name | None] = setting({}, "{name: new name, or null}: renames, merges and ignores classes")
    good_classes: tuple[str, ...] | None = setting(None, "classes that are learned but never make a part NG")
    group_by: str | None = setting(None, "a regular expression that finds the part or lot in an image's path")
    split: tuple[Positive, Positive, Positive] = setting(
        (6.0, 2.0, 2.0), "train, validation and test shares, where the data declares none"
    )
    max_set_aside: Share = setting(0.05, "stop if a larger share of the images is unusable")
    max_drop: Share = setting(0.5, "stop if images or boxes fall by a larger share since the last version")
    confirm_labels: Annotated[str | None, AnyCase] = setting(
        None, "the code with which a stopped run asks you to confirm changed labels"
    )

    @field_validator("remote")
    @classmethod
    def _holds_no_password(cls, value: str | None) -> str | None:
        if value and re.match(r"\w+://[^/@]*:[^@]*@", value):
            raise ValueError("Settings are logged, so give credentials in environment variables, not in the URL")
        return value

    @field_validator("good_classes", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and "," not in value else value

    @field_validator("classes", "folder_labels", mode="before")
    @classmethod
    def _is_written_as_pairs(cls, value: Any) -> Any:
        # YAML reads {dent:crack} as one name with no value, which would ignore a class that there is not.
        if not isinstance(value, dict) or any(new is None and re.search(r"[:=]", name) for name, new in value.items()):
            raise ValueError("Write it as {name: value, name: value}, with a space after each colon")
        return value

    @field_validator("classes")
    @classmethod
    def _ignores_with_null(cls, value: dict[str, str | None]) -> dict[str, str | None]:
        for new in filter(None, value.values()):
            if new.lower() in ("none", "ignore", "ignored", "skip", "drop", "false"):
                raise ValueError(f"'{new}' would be the name of a defect. To ignore a class, write null")
        return value

    @field_validator("group_by")
    @classmethod
    def _compiles(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"It is not a regular expression: {error}") from error
        return value

    @field_validator("split", mode="before")
    @classmethod
    def _ratio_is_a_list(cls, value: Any) -> Any:
        shares = value.split(":") if isinstance(value, str) else value
        if isinstance(shares, list) and len(shares) != 3:
            raise ValueError("Give three shares, such as [6, 2, 2]")
        return shares
