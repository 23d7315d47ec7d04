"""The model that `mlflow.pyfunc.load_model` returns. It does not import MLflow."""

import base64
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any, TypedDict

import numpy as np

from .images import ChannelOrder
from .inspector import Inspector
from .records import InspectionRecord

OWN_MIN_SCORE = -1.0
"""The `min_score` that stands for the model's own thresholds, since MLflow's parameters cannot be left unset."""
_FORMS = "Give one image, a list of images, or a table with an 'image' column"


class _Params(TypedDict, total=False):
    min_score: float | None
    channels: ChannelOrder | None
    """The order of a colour array's channels."""


class _Model:
    def __init__(self, folder: str) -> None:
        self._inspector = Inspector.load(folder)

    def predict(self, model_input: Any, params: _Params | None = None) -> list[InspectionRecord]:
        """Return a record for each image."""
        params = params or _Params()
        given = params.get("min_score")
        min_score = None if given == OWN_MIN_SCORE else given
        channels = params.get("channels") or None
        if min_score is not None and not 0 <= min_score <= 1:
            raise ValueError(f"min_score must be from 0 to 1, not {min_score}.")
        if channels not in (None, "rgb", "bgr"):
            raise ValueError(f"channels must be 'rgb' or 'bgr', not {channels!r}.")
        sources = [_source(image) for image in _images(model_input)]
        return [self._inspector.inspect(source, channels=channels, min_score=min_score).record() for source in sources]


def _images(given: Any) -> list[Any]:
    """The images of a request. The rows or the channels of one picture are never taken for images."""
    if hasattr(given, "columns") or isinstance(given, Mapping):
        return _images(_image_column(given))
    if isinstance(given, np.ndarray):
        if given.dtype.kind in "OSU":  # as MLflow's server makes of a list in JSON
            return _images(given.tolist())
        if given.ndim == 2 or (given.ndim == 3 and given.shape[2] in (1, 3, 4)):
            return [given]
        if given.ndim == 4:
            return list(given)
        raise ValueError(f"An array of the shape {given.shape} is not one image. {_FORMS}.")
    if isinstance(given, str | bytes | bytearray | memoryview | os.PathLike) or not isinstance(given, Iterable):
        return [given]
    images = [_image_column(row) if isinstance(row, Mapping) else row for row in given]
    if any(map(_is_pixel_values, images)):
        raise ValueError(f"Lists or columns of numbers are not images. {_FORMS}.")
    return images


def _image_column(table: Any) -> Any:
    names = list(table.keys())
    if "image" not in names and len(names) != 1:
        raise ValueError(f"The table has no 'image' column. {_FORMS}.")
    return table["image" if "image" in names else names[0]]


def _is_pixel_values(item: Any) -> bool:
    is_missing = isinstance(item, float) and np.isnan(item)  # a table's empty cell, which gets the verdict ERROR
    return isinstance(item, list | tuple | Number) and not is_missing


def _source(image: Any) -> Any:
    """Text is base64, never a path: a served model must not open the files that a request names."""
    if isinstance(image, np.ndarray) and image.ndim == 0:  # as MLflow's server makes of a field in JSON
        image = image.item()
    if isinstance(image, str):
        with suppress(ValueError):
            return base64.b64decode("".join(image.split()), validate=True)
        raise ValueError("Text must be a base64-encoded image. Give a file as bytes or as a pathlib.Path.")
    return image


def _load_pyfunc(folder: str) -> _Model:
    return _Model(folder)
