"""What training does where there is a GPU, shown without one."""

import multiprocessing
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.training import devices, loop
from defectflow.training.batches import Batches
from defectflow.training.plan import TrainingData, make_plan
from tests.making import first_request, marked_parts

EVERY_AUGMENTATION = {"mosaic": 0.5, "mixup": 0.5, "rotation": 10, "randaugment_n": 8}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be..."


@pytest.mark.parametrize("settings", [{}, EVERY_AUGMENTATION, {"recipe": "rivet-yolov5"}], ids=str)
def test_batches_are_the_same_after_they_are_sent_to_a_process(tmp_path, settings):
    parts = marked_parts(tmp_path)
    plan = make_plan(parts, (), TrainParams(input_size=96, **settings))
    batches = Batches(parts, plan, 0)
    sent = pickle.loads(pickle.dumps(batches))
    request = first_request(parts, plan)
    assert all(map(torch.equal, batches[request][0], sent[request][0]))


def test_spawned_loader_processes_train_the_same_weights(tmp_path, monkeypatch):
    """Scheduled runs and Dask workers start their processes by spawning."""
    parts = marked_parts(tmp_path)
    recipe = TrainParams(epochs=2, batch_size=4, input_size=96, weights="random", device="cpu", **EVERY_AUGMENTATION)
    training_data = TrainingData(parts, parts, make_plan(parts, (), recipe))
    alone = [epoch.losses for epoch in loop.train(training_data, tmp_path / "alone.pt")]
    monkeypatch.setattr(loop, "loader_processes", lambda device: 1)
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        fed = [epoch.losses for epoch in loop.train(training_data, tmp_path / "fed.pt")]
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert fed == alone


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """A list to fill with whether each GPU that torch finds can run its kernels."""
    working = []
    ones = torch.ones

    def on_a_gpu(*shape, device):
        if not working[torch.device(device).index]:
            raise RuntimeError(NO_KERNEL)
        return ones(*shape)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(torch, "ones", on_a_gpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(working))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    return working


def test_auto_takes_only_a_gpu_that_computes(gpus, caplog):
    gpus.append(False)
    assert devices.choose_device("auto").type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"train\.device is cuda.*no kernel image"):
        devices.choose_device("cuda")
    gpus.append(True)
    assert devices.choose_device("auto") == devices.choose_device("cuda") == torch.device("cuda", 1)
    assert devices.choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(("working", "given"), [([False, True], [1]), ([False, False], []), ([], [])])
def test_a_trial_is_given_only_a_gpu_that_computes(gpus, monkeypatch, working, given):
    gpus.extend(working)
    made_current = []
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext(made_current.append(index)))
    with devices.own_gpu("auto"):
        assert made_current == given
