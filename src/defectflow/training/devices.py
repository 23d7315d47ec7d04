"""Choosing between the CPU and a GPU, and giving each GPU to one trial at a time."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from defectflow.errors import InputError


def choose_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no GPU.")
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def own_gpu(setting: str) -> Iterator[None]:
    """Wait for a GPU of this machine that no other trial has, and make it the current one."""
    if choose_device(setting).type == "cpu":
        yield
        return
    names = [f"gpu-{torch.cuda.get_device_properties(index).uuid}" for index in range(torch.cuda.device_count())]
    with first_free(names) as index, torch.cuda.device(index):
        try:
            yield
        finally:
            torch.cuda.empty_cache()


@contextmanager
def first_free(names: list[str]) -> Iterator[int]:
    """Hold one of these operating-system locks, which die with their process. Yields its index."""
    folder = user_cache_path("defectflow", ensure_exists=True)
    for index, name in itertools.cycle(enumerate(names)):
        lock = FileLock(folder / f"{name}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
        if lock.is_locked:
            try:
                yield index
            finally:
                lock.release()
            return
        time.sleep(0.1)
