"""What the readers of all image formats share."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .limits import MAX_PIXELS


class ImageError(ValueError):
    """An image cannot be read or judged. The message gives the cause."""


@dataclass(frozen=True)
class Size:
    """The width and height of a picture, in pixels."""

    width: int
    height: int

    @property
    def pixels(self) -> int:
        return self.width * self.height

    def upright(self, orientation: int) -> Self:
        """Return the size after an EXIF orientation is applied."""
        return type(self)(self.height, self.width) if 5 <= orientation <= 8 else self


def damaged(sign: str) -> ImageError:
    """Make the error for a file that has lost some of its picture."""
    return ImageError(f"the file is truncated or damaged: {sign}")


def half_written() -> ImageError:
    """Make the error for a file of full length, some of which was never filled."""
    return damaged("it holds zeros in place of a part of the picture, as a half-written file does")


def several_pictures(kind: str) -> ImageError:
    """Make the error for a file with several `kind`, such as pages, of which the decoder would give the first."""
    return ImageError(f"the file holds several {kind}, and a verdict is for one picture; save each as a file")


def no_decoder(kind: str) -> ImageError:
    """Make the error for a sound file of a `kind` that cannot be read."""
    return ImageError(f"{kind} files cannot be decoded; convert it to PNG or JPEG")


def decode_with_opencv(data: bytes, colours: int = cv2.IMREAD_COLOR_RGB) -> NDArray[np.generic]:
    """Decode a file's first picture to three channels. OpenCV fills in what some damaged files lack, silently."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), colours | cv2.IMREAD_ANYDEPTH)
    except cv2.error as error:
        raise ImageError(f"the image is damaged or over the limit of {MAX_PIXELS:,} pixels") from error
    if image is None:
        raise ImageError("the file is truncated, damaged or not an image")
    return np.dstack([image] * 3) if image.ndim == 2 else image
