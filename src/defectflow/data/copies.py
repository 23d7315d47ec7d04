"""Finding the copies among many thumbnails, in time that grows with their number and not with their pairs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from defectflow.data.likeness import SIDE, Likeness, compare, detail

_RINGS, _ANGLES, _HARMONICS = 8, 64, 16
_NEIGHBOURS = 8
_MIN_MATCH = 0.55
_TRIES = 3  # comparisons that may fail for one image
_BLOCK = 2048

_radius, _angle = np.linspace(2, 13.5, _RINGS)[:, None], np.arange(_ANGLES) * (2 * np.pi / _ANGLES)
_POLAR = [(SIDE / 4 - 0.5 + _radius * turn(_angle)).astype(np.float32) for turn in (np.cos, np.sin)]


def find_copies(thumbnails: NDArray[np.uint8]) -> list[set[int]]:
    """The sets of two or more `thumbnails` [n, SIDE, SIDE] that show one picture."""
    joined = DisjointSet(range(len(thumbnails)))
    failures = np.zeros(len(thumbnails), int)
    links = []
    for first, second, degrees, flipped in _candidates(thumbnails):
        if min(failures[first], failures[second]) >= _TRIES or joined.connected(first, second):
            continue
        if likeness := compare(thumbnails[first], thumbnails[second], degrees, flipped):
            joined.merge(first, second)
            links.append((first, second, likeness))
        else:
            failures[[first, second]] += 1

    # A look that a crowd of images shares is the product's, not one picture's: ask for a closer likeness.
    crowd = max(24, len(thumbnails) // 5)
    for needed in (Likeness.COPY, Likeness.TWIN):
        links = [link for link in links if link[2] >= needed or joined.subset_size(link[0]) <= crowd]
        joined = DisjointSet(range(len(thumbnails)))
        for first, second, _ in links:
            joined.merge(first, second)
    return [members for members in joined.subsets() if len(members) > 1]


def _candidates(thumbnails: NDArray[np.uint8]) -> Iterator[tuple[int, int, float, bool]]:
    """Pairs worth a comparison, with the turn and flip that line them up. The best come first."""
    if len(thumbnails) < 2:
        return
    spectra, layouts = (_unit(np.array(column)) for column in zip(*map(_describe, thumbnails), strict=True))
    low = spectra[..., :8]
    unturned = np.hstack([np.abs(low), 3 * (low[:, 1:] * low[:, :-1].conj()).real])
    with ThreadPoolExecutor(2) as pool:
        turned, upright = pool.map(_near_pairs, [unturned.reshape(len(low), -1), layouts])

    rows = [_best_poses(spectra, turned[start : start + _BLOCK]) for start in range(0, len(turned), _BLOCK)]
    for pairs in np.array_split(upright, len(upright) // _BLOCK + 1):
        match = np.einsum("nk,nk->n", layouts[pairs[:, 0]], layouts[pairs[:, 1]])
        rows.append(np.column_stack([match, pairs, np.zeros((len(pairs), 2))]))
    table = np.concatenate(rows)
    table = table[table[:, 0] >= _MIN_MATCH]
    poses = table[np.argsort(-table[:, 0], kind="stable"), 1:].astype(np.int32)
    for row in np.sort(np.unique(poses, axis=0, return_index=True)[1]):
        first, second, degrees, flipped = poses[row].tolist()
        yield first, second, degrees, bool(flipped)


def _describe(thumbnail: NDArray[np.uint8]) -> tuple[NDArray[np.complex64], NDArray[Any]]:
    """The spectra of rings about the centre, where a turn is a phase; and a coarse map, which bears shifts."""
    structure = detail(cv2.resize(thumbnail, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 0.7, 2.5)
    rings = cv2.remap(structure, *_POLAR, cv2.INTER_LINEAR) * np.sqrt(_radius)  # type: ignore[call-overload]
    layout = cv2.resize(structure[1:-1, 1:-1], (10, 10), interpolation=cv2.INTER_AREA)
    return np.fft.rfft(rings)[:, :_HARMONICS].astype(np.complex64), layout.ravel()


def _unit(rows: NDArray[Any]) -> NDArray[Any]:
    length = np.linalg.norm(rows.reshape(len(rows), -1), axis=1)
    return np.asarray((rows.T / (length + 1e-6)).T)


def _near_pairs(descriptors: NDArray[Any]) -> NDArray[np.int32]:
    """Each row with its approximate nearest rows, from a seeded forest of k-d trees."""
    descriptors = np.ascontiguousarray(descriptors, np.float32)
    cv2.setRNGSeed(0)
    forest = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 4})
    near, _ = forest.knnSearch(descriptors, min(_NEIGHBOURS, len(descriptors)), params={"checks": 160})
    pairs = np.column_stack([np.arange(len(near)).repeat(near.shape[1]), near.ravel()])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0).astype(np.int32)


def _best_poses(spectra: NDArray[np.complex64], pairs: NDArray[np.int32]) -> NDArray[np.float64]:
    """Rows of correlation, first, second, degrees, flipped."""
    first, second = spectra[pairs[:, 0]], spectra[pairs[:, 1]]
    products = np.stack([(first * second.conj()).sum(1), (first * second).sum(1)], 1)
    products[..., 0] *= 2  # the inverse transform counts every other harmonic twice
    match = np.fft.irfft(products, 360).reshape(len(pairs), 720) * 180
    flipped, degrees = np.divmod(match.argmax(1), 360)
    return np.column_stack([match.max(1), pairs, degrees, flipped])
