"""Finding the copies among many thumbnails, in time that grows with their number and not with their pairs."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import cv2
import loky
import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from defectflow.data.cache import Store, code_digest, open_store
from defectflow.data.splits.likeness import Likeness, Thumbnail, compare
from defectflow.data.splits.poses import DESCRIPTION, WEAK_MATCH, best_poses, describe, upright_poses

_CODE = ("data/splits/likeness.py", "data/splits/poses.py", "data/splits/copies.py")
_NEIGHBOURS = 8
_CHECKS = 64  # rows that a search looks at
_FOREST: dict[str, Any] = {"algorithm": 1, "trees": 4}
_EVERY_ROW: dict[str, Any] = {"algorithm": 0}
_STRONG_MATCH = 0.85
_STANDS_OUT = 0.6  # a weak match must be this much closer than the average neighbour
_TRIES = 3  # comparisons that may fail for one image
_SPARE = 4000  # further weak matches, the best first, that are cheap enough to compare in any dataset
_BLOCK = 2048
_WORTH_A_PROCESS = 3000  # thumbnails

Thumbnails = NDArray[np.uint8] | Sequence[NDArray[np.uint8]]


class _Link(NamedTuple):
    first: int
    second: int
    likeness: Likeness


def seek_copies(thumbnails: Mapping[str, Thumbnail]) -> Future[list[set[str]]]:
    """Find the sets of keys whose thumbnails show one picture. Many are searched meanwhile, on another core."""
    keys = sorted(thumbnails)
    stacked = np.array([thumbnails[key] for key in keys], np.uint8)
    if len(keys) < _WORTH_A_PROCESS:
        done: Future[list[set[str]]] = Future()
        done.set_result(_copies_by_key(keys, stacked))
        return done
    pool = loky.ProcessPoolExecutor(1)
    search: Future[list[set[str]]] = pool.submit(_copies_by_key, keys, stacked)
    pool.shutdown(wait=False)
    return search


def _copies_by_key(keys: list[str], thumbnails: Thumbnails) -> list[set[str]]:
    return [{keys[row] for row in members} for members in find_copies(thumbnails)]


def find_copies(thumbnails: Thumbnails) -> list[set[int]]:
    """Find the sets of two or more `thumbnails` that show one picture."""
    if len(thumbnails) < 2:
        return []
    code = f"{code_digest(*_CODE)} {cv2.__version__}".encode()
    digests = [xxhash.xxh3_128_digest(code + thumbnail.tobytes()) for thumbnail in thumbnails]
    with open_store() as store:
        candidates = _candidates(_descriptions(thumbnails, digests, store))
        links = _links(thumbnails, digests, candidates, store)
    return sorted(_joined(_without_crowds(links, candidates, len(thumbnails))).subsets(), key=min)


def _without_crowds(links: list[_Link], candidates: NDArray[np.int32], count: int) -> list[_Link]:
    """A look that a crowd of images shares is the product's, not one picture's: ask for a closer likeness."""
    for needed in (Likeness.COPY, Likeness.CLOSE, Likeness.TWIN, math.inf):
        crowded = {row for rows in _joined(links).subsets() if len(rows) > max(24, count // 5) for row in rows}
        if not crowded:
            break
        if needed == Likeness.CLOSE:  # the crowd's neighbours are the same product, though they form groups apart
            pairs = candidates[:, :2]
            crowded.update(pairs[np.isin(pairs, list(crowded)).any(1)].ravel().tolist())
        links = [link for link in links if link.likeness >= needed or crowded.isdisjoint((link.first, link.second))]
    return links


def _links(thumbnails: Thumbnails, digests: list[bytes], candidates: NDArray[np.int32], store: Store) -> list[_Link]:
    """Compare the candidates, but for those whose likeness the cache holds."""
    rows = candidates.tolist()
    keys = [xxhash.xxh3_128_digest(digests[a] + digests[b] + str(pose).encode()) for a, b, *pose in rows]
    known = store.get(keys)
    new = {}
    joined = DisjointSet(range(len(thumbnails)))
    failures = [0] * len(thumbnails)
    links = []
    for key, (first, second, degrees, flipped) in zip(keys, rows, strict=True):
        if min(failures[first], failures[second]) >= _TRIES or joined.connected(first, second):
            continue
        likeness = known.get(key)
        if likeness is None:
            likeness = int(compare(thumbnails[first], thumbnails[second], degrees, bool(flipped)))
            new[key] = likeness
        if likeness:
            joined.merge(first, second)
            links.append(_Link(first, second, Likeness(likeness)))
        else:
            failures[first] += 1
            failures[second] += 1
    store.put(new)
    return links


def _joined(links: list[_Link]) -> DisjointSet:
    joined = DisjointSet(row for link in links for row in (link.first, link.second))
    for link in links:
        joined.merge(link.first, link.second)
    return joined


def _candidates(descriptions: NDArray[np.void]) -> NDArray[np.int32]:
    """Rows of first, second, degrees, flipped: pairs worth a comparison, and how they line up. The best come first."""
    spectra = descriptions["spectra"]
    layouts = descriptions["layout"]
    low = spectra[..., :8]
    unturned = np.hstack([np.abs(low), 3 * (low[:, 1:] * low[:, :-1].conj()).real])
    with ThreadPoolExecutor(2) as pool:
        scorers = partial(best_poses, spectra), partial(upright_poses, layouts)
        table = np.concatenate(list(pool.map(_matches, [unturned.reshape(len(low), -1), layouts], scorers)))
    poses = table[np.argsort(-table[:, 0], kind="stable"), 1:].astype(np.int32)
    return np.asarray(poses[np.sort(np.unique(poses, axis=0, return_index=True)[1])])


def _descriptions(thumbnails: Thumbnails, digests: list[bytes], store: Store) -> NDArray[np.void]:
    known = store.get(digests)
    new = {key: describe(own) for key, own in zip(digests, thumbnails, strict=True) if key not in known}
    store.put(new)
    known.update(new)
    return np.frombuffer(b"".join(known[key] for key in digests), DESCRIPTION)


def _matches(descriptors: NDArray[Any], score: Callable[[NDArray[np.int32]], NDArray[Any]]) -> NDArray[Any]:
    """Rows of correlation, first, second, degrees, flipped, for the neighbours that match well enough.

    The more images there are, the better some match by chance. Those do not stand out from the other neighbours.
    """
    pairs = _near_pairs(descriptors)
    table = np.concatenate([score(pairs[start : start + _BLOCK]) for start in range(0, len(pairs), _BLOCK)])
    match = table[:, 0]
    usual = np.bincount(pairs.ravel(), (1 - match).repeat(2)) / np.bincount(pairs.ravel()).clip(min=1)
    chosen = (match >= _STRONG_MATCH) | (1 - match < _STANDS_OUT * usual[pairs].max(1))
    others = np.flatnonzero(~chosen)
    chosen[others[np.argsort(-match[others], kind="stable")[:_SPARE]]] = True
    return np.asarray(table[chosen & (match >= WEAK_MATCH)])


def _near_pairs(descriptors: NDArray[Any]) -> NDArray[np.int32]:
    """Each row with its approximate nearest rows, from a seeded forest of k-d trees."""
    descriptors = np.ascontiguousarray(descriptors, np.float32)
    cv2.setRNGSeed(0)
    # The trees may reach fewer rows than are asked for when there are hardly more, and OpenCV then raises.
    forest = cv2.flann.Index(descriptors, _FOREST if len(descriptors) > _CHECKS else _EVERY_ROW)
    near, _ = forest.knnSearch(descriptors, min(_NEIGHBOURS, len(descriptors)), params={"checks": _CHECKS})
    pairs = np.column_stack([np.arange(len(near)).repeat(near.shape[1]), near.ravel()])
    low, high = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1).T
    codes = np.sort(low * len(near) + high)
    distinct = codes[np.diff(codes, prepend=-1) > 0]  # a tenth of np.unique's time
    return np.column_stack(np.divmod(distinct, len(near))).astype(np.int32)
