"""One of a training's several processes. `launch` has torchrun start this module, with the folder of its orders."""

import os
import pickle
import sys
import threading
from pathlib import Path

import torch
from torch import distributed

from defectflow.errors import InputError, ServiceError
from defectflow.training import loop
from defectflow.training.devices import choose_device
from defectflow.training.launch import ORDERS_FILE
from defectflow.training.ranks import Ranks


def join(folder: Path, device_setting: str) -> Ranks:
    """Take the GPU of this process's number, if training is on GPUs, and meet the other processes."""
    ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    gpus = torch.cuda.device_count() if device_setting != "cpu" else 0
    if ranks.rank < gpus:
        torch.cuda.set_device(ranks.rank)
    on_gpu = choose_device(device_setting).type == "cuda"
    if on_gpu and gpus < ranks.count:
        raise InputError(f"train.processes is {ranks.count} and each needs a GPU of its own, but torch finds {gpus}.")
    backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
    distributed.init_process_group(backend, f"file://{folder / 'store'}", rank=ranks.rank, world_size=ranks.count)
    return ranks


def main(folder: Path) -> None:
    """Train. The leader's epochs, and any error that is meant for the user, go to standard output as pickles."""
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    reports = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints
    training_data, checkpoint = pickle.loads((folder / ORDERS_FILE).read_bytes())
    try:
        ranks = join(folder, training_data.plan.recipe.device)
        for epoch in loop.train(training_data, checkpoint, ranks=ranks):
            if ranks.leads:
                os.write(reports, pickle.dumps(epoch))
    except (InputError, ServiceError) as error:
        os.write(reports, pickle.dumps(error))
        raise
    distributed.barrier()  # torchrun must not stop the leader before it has saved
    distributed.destroy_process_group()


def _exit_with_launcher() -> None:
    """Nothing is ever written to standard input. It ends when the run does, however that ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
