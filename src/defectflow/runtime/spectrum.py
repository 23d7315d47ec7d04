"""What the frame check reads from a picture's spectrum: its grain, and whether it holds a copy of itself."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 64
"""A picture is resized to this many pixels each way."""
_BANDS = 8  # of frequencies, along each axis
GRAIN_VALUES = _BANDS**2 // 2  # the other half of a spectrum is this one's mirror image
_FADE = 6  # pixels, over which the picture fades out, so that its edges add no frequencies of their own
_ROUNDING = 400.0  # the power that rounding to whole levels leaves at each frequency
_NEIGHBOURS = (7, 7)  # the frequencies that each one is compared with
_MOST_GAIN = 8  # over those, so that a regular pattern's few peaks do not pass for a copy
_NEAR = 3  # pixels; so short a shift finds any picture in itself

_FROM_EDGE = np.minimum(np.arange(SIDE), np.arange(SIDE)[::-1])
_RAMP = np.sin(np.minimum(_FROM_EDGE / _FADE, 1) * np.pi / 2) ** 2
_WINDOW = np.outer(_RAMP, _RAMP).astype(np.float32)
_IS_NEAR = np.abs(np.fft.fftfreq(SIDE, 1 / SIDE)) <= _NEAR
_FAR_SHIFTS = (~np.outer(_IS_NEAR, _IS_NEAR)).astype(np.uint8)


class Spectrum(NamedTuple):
    """What a picture's frequencies tell of it."""

    grain: NDArray[np.float32]
    """[GRAIN_VALUES]: the logarithm of the power by direction and fineness, less its mean."""
    echo: float
    """The root of the highest correlation of the picture's detail with a shifted copy of it."""


def spectrum(grey: NDArray[Any]) -> Spectrum:
    """Analyse a grey picture that is about `SIDE` to twice `SIDE` pixels wide."""
    small = cv2.resize(grey, (SIDE, SIDE)).astype(np.float32)
    small -= cv2.mean(small)[0]
    squares = np.square(cv2.dft(small * _WINDOW, flags=cv2.DFT_COMPLEX_OUTPUT))
    log_power = np.log(squares[..., 0] + squares[..., 1] + _ROUNDING)
    bands = cv2.resize(log_power[: SIDE // 2], (_BANDS, _BANDS // 2), interpolation=cv2.INTER_AREA)
    return Spectrum((bands - cv2.mean(bands)[0]).ravel(), _echo(log_power))


def _echo(log_power: NDArray[np.float32]) -> float:
    """Even out the spectrum, which removes what any surface has in common with itself, and transform it back."""
    gains = np.exp(log_power - cv2.blur(log_power, _NEIGHBOURS, borderType=cv2.BORDER_REFLECT))
    correlations = cv2.dft(np.minimum(gains, _MOST_GAIN), flags=cv2.DFT_COMPLEX_OUTPUT)[..., 0]
    _, highest, _, _ = cv2.minMaxLoc(correlations, _FAR_SHIFTS)
    return math.sqrt(max(highest, 0) / correlations[0, 0])
