"""The settings under `rules`: the plant's specification."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from defectflow.config.fields import Positive, Section, Weight, setting

MAX_CORNERS = 1000
_Score = Annotated[float, Field(ge=0.001, le=1)]


class RulesParams(Section):
    mm_per_pixel: Positive | None = setting(None, "the scale of the photos; with it, sizes are in mm")
    min_size: dict[str, Weight] = setting({}, "{class: longer side}; smaller defects do not make a part NG")
    region: tuple[tuple[float, float], ...] | None = setting(
        None, "a polygon, [[x, y], ...] in pixels; defects outside it do not count"
    )
    thresholds: dict[str, _Score] = setting({}, "{class: score}, in place of the fitted threshold")
    required: tuple[str, ...] = setting((), "good classes that must be seen for OK")
    review_share: float = setting(0.0, "the share of parts that may go to a person as REVIEW", ge=0, le=0.5)

    @field_validator("min_size", "thresholds", mode="before")
    @classmethod
    def _is_by_class(cls, value: Any) -> Any:
        if not isinstance(value, dict) or None in value.values():
            raise ValueError("Write it as {class: number}, with a space after each colon and a point for decimals")
        return value

    @field_validator("region", mode="before")
    @classmethod
    def _is_corners(cls, value: Any) -> Any:
        is_list = isinstance(value, list | tuple) and 3 <= len(value) <= MAX_CORNERS
        if value is not None and not (is_list and all(isinstance(xy, list | tuple) and len(xy) == 2 for xy in value)):
            raise ValueError(f"Give 3 to {MAX_CORNERS:,} corners, such as [[0, 40], [320, 40], [320, 90], [0, 90]]")
        return value

    @field_validator("required", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) and "," not in value else value
