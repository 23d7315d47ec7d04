"""How two thumbnails line up: descriptions that tell quickly which pairs may be copies, and by what turn and flip."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from defectflow.data.splits.likeness import SIDE, Thumbnail, outline

WEAK_MATCH = 0.55
"""The correlation under which a pair is not worth a comparison."""
_RINGS = 8
_ANGLES = 64
_HARMONICS = 16
_MAP = 10

DESCRIPTION = np.dtype([("spectra", np.complex64, (_RINGS, _HARMONICS)), ("layout", np.float32, _MAP**2)])
_radius = np.linspace(2, 13.5, _RINGS)[:, None]
_angle = np.arange(_ANGLES) * (2 * np.pi / _ANGLES)
_POLAR = [(SIDE / 4 - 0.5 + _radius * turn(_angle)).astype(np.float32) for turn in (np.cos, np.sin)]


def describe(thumbnail: Thumbnail) -> bytes:
    """Make a `DESCRIPTION`: spectra of rings about the centre, where a turn is a phase; and a map that bears shifts."""
    structure = outline(thumbnail)
    rings = cv2.remap(structure, *_POLAR, cv2.INTER_LINEAR) * np.sqrt(_radius)  # type: ignore[call-overload]
    layout = cv2.resize(structure[1:-1, 1:-1], (_MAP, _MAP), interpolation=cv2.INTER_AREA)
    spectra = np.fft.rfft(rings)[:, :_HARMONICS].astype(np.complex64)
    return np.array((_unit(spectra), _unit(layout.ravel())), DESCRIPTION).tobytes()


def _unit(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values / (np.linalg.norm(values) + 1e-6))


def upright_poses(layouts: NDArray[np.float32], pairs: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return a row of correlation, first, second, degrees, flipped for each pair as it lies."""
    match = np.einsum("nk,nk->n", layouts[pairs[:, 0]], layouts[pairs[:, 1]])
    return np.column_stack([match, pairs, np.zeros((len(pairs), 2))])


def best_poses(spectra: NDArray[np.complex64], pairs: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the same rows as `upright_poses`, for the turn and flip at which each pair matches best."""
    first = spectra[pairs[:, 0]]
    second = spectra[pairs[:, 1]]
    products = np.stack([(first * second.conj()).sum(1), (first * second).sum(1)], 1)
    products[..., 0] *= 2  # the inverse transform counts every other harmonic twice
    match = np.fft.irfft(products, 360).reshape(len(pairs), 720) * 180
    flipped, degrees = np.divmod(match.argmax(1), 360)
    return np.column_stack([match.max(1), pairs, degrees, flipped])
