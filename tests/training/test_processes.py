"""One training over two processes, on the CPU."""

import pickle
from pathlib import Path

import psutil
import pytest
import torch

from defectflow.config.train import TrainParams
from defectflow.errors import InputError, ServiceError
from defectflow.training.checkpoint import Checkpoint
from defectflow.training.launch import torchrun, train_together
from defectflow.training.plan import TrainingData, make_plan
from defectflow.training.ranks import Ranks
from defectflow.training.teacher import Teacher
from defectflow.training.weights import save_network
from tests.making import first_request, marked_parts

QUICK = {"batch_size": 4, "input_size": 96, "weights": "random", "device": "cpu"}


def planned(folder, **settings):
    parts = marked_parts(folder)
    return TrainingData(parts, parts, make_plan(parts, (), TrainParams(**QUICK | settings)))


def ranks_running():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE and "RANK" in child.environ()]


def test_the_processes_share_out_each_batch(tmp_path):
    data = planned(tmp_path, batch_size=5)
    request = first_request(data.training, data.plan)
    shares = [Ranks(rank, 3).share_of(request) for rank in range(3)]
    assert sorted(image for share in shares for image in share.images) == sorted(request.images)
    assert len({share.seed for share in shares}) == 3 and Ranks().share_of(request) == request
    with pytest.raises(InputError, match="a batch has 5 crops"):
        next(train_together(data, tmp_path / "a.pt", 6))


@pytest.mark.slow
def test_ranks_keep_the_same_weights_and_stop_together_whatever_their_clocks_say(tmp_path):
    data = planned(tmp_path, minutes=0.6, prune=0.5, weights="pretrained", frozen_share=0.1)
    teacher = Teacher("it", tmp_path / "weights", tmp_path / "plan.json", {"mark": ["mark"]})
    save_network(data.plan.network("random"), data.plan, teacher.weights, teacher.plan)
    (tmp_path / "data").write_bytes(
        pickle.dumps(TrainingData(data.training, data.validation, data.plan, teacher=teacher))
    )
    program = [str(Path(__file__).with_name("one_rank.py")), str(tmp_path)]
    with (tmp_path / "log").open("w") as log, torchrun(program, 2, tmp_path, log) as launcher:
        launcher.communicate()
    assert launcher.returncode == 0, (tmp_path / "log").read_text()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first["epochs"] == second["epochs"] and first["requests"] != second["requests"] and first["pruned_at"] > 1
    assert all(map(torch.equal, first["weights"], second["weights"]))


@pytest.mark.slow
def test_a_killed_rank_ends_the_training_which_then_resumes_exactly(tmp_path):
    data = planned(tmp_path, epochs=40, backbone="tiny", width=0.25)
    whole = list(train_together(data, tmp_path / "a.pt", 2))
    assert whole[-1].losses["loss"] < whole[0].losses["loss"] / 2

    training = train_together(data, tmp_path / "b.pt", 2)
    next(training)
    leader, other = sorted(ranks_running(), key=lambda process: process.environ()["RANK"])
    sockets = [socket for process in (leader, other, leader.parent()) for socket in process.net_connections()]
    other.kill()
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    with pytest.raises(ServiceError, match=r"SIGKILL.*Run again"):
        list(training)
    assert not ranks_running() and Checkpoint.load(tmp_path / "b.pt").loop.progress < 1

    resumed = list(train_together(data, tmp_path / "b.pt", 2))
    assert [epoch.losses for epoch in resumed] == [epoch.losses for epoch in whole]
    first, second = (Checkpoint.load(tmp_path / name).loop.best_weights for name in ("a.pt", "b.pt"))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_the_ranks_end_with_their_run_and_their_errors_reach_the_user(tmp_path):
    training = train_together(planned(tmp_path, epochs=10**6, backbone="tiny", width=0.125), tmp_path / "a.pt", 2)
    next(training)
    running = ranks_running()
    training.close()
    assert len(running) == 2 and not any(process.is_running() for process in running)
    with pytest.raises(InputError, match="does not hold the weights"):
        next(train_together(planned(tmp_path, weights=str(tmp_path / "0.png")), tmp_path / "b.pt", 2))
