"""Choosing the parts whose images are kept by chance."""

import math
import random
import threading


class Sampler:
    """Takes a share of all parts: one at random from each run of so many, so that no stretch is without a picture."""

    def __init__(self, share: float, seed: int | None = None) -> None:
        self._share = share
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._seen = 0
        self._taken = 0
        self._due = self._draw()

    def takes_next(self) -> bool:
        with self._lock:
            self._seen += 1
            if self._seen <= self._due:
                return False
            self._taken += 1
            self._due = self._draw()
            return True

    def _draw(self) -> float:
        return (self._taken + self._random.random()) / self._share if self._share else math.inf
