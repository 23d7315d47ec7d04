"""Choosing between the CPU and a GPU, and giving each GPU to one trial at a time."""

import itertools
import logging
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from defectflow.errors import InputError
from defectflow.runtime.batch import WORKERS


def choose_device(setting: str) -> torch.device:
    """Choose the device that `train.device` asks for. A GPU counts only once it has computed something."""
    if setting == "cpu":
        return torch.device("cpu")
    faults = []
    for index in _gpus():
        fault = _fault_of(index)
        if fault is None:
            return torch.device("cuda", index)
        faults.append(fault)
    cause = f"torch {torch.__version__} cannot use the GPU ({faults[0]})" if faults else "torch finds no GPU"
    if setting == "cuda":
        raise InputError(f"train.device is cuda, but {cause}.")
    if faults:
        logging.getLogger("defectflow.progress").warning(f"Training is on the CPU, since {cause}.")
    return torch.device("cpu")


def loader_processes(device: torch.device) -> int:
    """Choose how many processes prepare batches. A CPU has no time to spare for them, and a daemon may start none."""
    return WORKERS if device.type == "cuda" and not multiprocessing.current_process().daemon else 0


@contextmanager
def own_gpu(setting: str) -> Iterator[None]:
    """Wait for a working GPU of this machine that no other trial has, and make it the current one."""
    candidates = [] if setting == "cpu" else _gpus()
    while candidates:
        with first_free([f"gpu-{torch.cuda.get_device_properties(index).uuid}" for index in candidates]) as position:
            index = candidates.pop(position)
            if _fault_of(index) is None:  # tried only when held, since a try takes some of the GPU's memory
                with torch.cuda.device(index):
                    try:
                        yield
                    finally:
                        torch.cuda.empty_cache()
                return
    yield


def _gpus() -> list[int]:
    """The indices of the GPUs that torch finds, the current one first."""
    if not torch.cuda.is_available():
        return []
    return sorted(range(torch.cuda.device_count()), key=lambda index: index != torch.cuda.current_device())


def _fault_of(index: int) -> str | None:
    """Why a GPU cannot train, if it cannot. torch also lists those for which it was built without kernels."""
    try:
        image = torch.ones(1, 1, 4, 4, device=torch.device("cuda", index))
        torch.nn.functional.conv2d(image, image).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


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
