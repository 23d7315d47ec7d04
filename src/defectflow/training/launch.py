"""One training over several processes of this machine, which torchrun starts and watches."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

import torch

from defectflow.errors import InputError, ServiceError
from defectflow.training import loop
from defectflow.training.epochs import Epoch
from defectflow.training.plan import TrainingData
from defectflow.training.trained import is_finished

ORDERS_FILE = "orders.pickle"
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def train_together(training_data: TrainingData, checkpoint: Path, processes: int) -> Generator[Epoch, None, None]:
    """Do what `loop.train` does, with each batch shared among so many processes. If one of them ends, all do."""
    batch_size = training_data.plan.batch_size
    if processes > batch_size:
        raise InputError(f"train.processes is {processes}, but a batch has {batch_size} crops. Raise train.batch_size.")
    if is_finished(checkpoint):
        yield from loop.train(training_data, checkpoint)
        return
    progress = 0.0
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        Path(folder, ORDERS_FILE).write_bytes(pickle.dumps((training_data, checkpoint)))
        # Leaving this block closes the processes' input, as the death of this process does. That ends them.
        with torchrun(["-m", "defectflow.training.rank", folder], processes, Path(folder), log) as launcher:
            assert launcher.stdout
            for report in _reports(launcher.stdout):
                if isinstance(report, Exception):
                    raise report
                progress = report.progress
                yield report
        if progress < 1:
            log.seek(0)
            raise ServiceError(
                f"One of the {processes} training processes ended early ({_cause(log.read())}), so all were stopped. "
                "Run again to go on from the last checkpoint."
            )


def torchrun(program: list[str], processes: int, folder: Path, log: IO[str]) -> subprocess.Popen[bytes]:
    """Start the processes, with pipes for their input and output. They meet in `folder`, and talk on loopback only."""
    options = [
        f"--nproc-per-node={processes}",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={folder / 'rendezvous'}",
        "--local-addr=127.0.0.1",
        f"--log-dir={folder}",
    ]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // processes)),
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # that store would listen on every address, with no password
        "PYTHONSAFEPATH": "1",  # or a file in the user's folder could stand in for a library
    }
    command = [sys.executable, "-m", "torch.distributed.run", *options, *program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment)


def _reports(pipe: IO[bytes]) -> Iterator[Epoch | Exception]:
    while True:
        try:
            yield pickle.load(pipe)
        except EOFError:
            return


def _cause(log: str) -> str:
    """The first failure in torchrun's log: a signal that it did not send itself, or else an exception."""
    killed = re.search(r"Signal \d+ \(SIG(?!TERM)\w+\)", log)
    raised = re.search(r"^(?:\[rank\d+\]: )?([\w.]+Error: .*)", log, re.MULTILINE)
    return killed[0] if killed else raised[1][:300] if raised else "it was told to stop"
