"""Where trials run: in this process, on local Dask workers, or on an existing Dask cluster."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.steps import trials
from defectflow.steps.job import Job, progress
from defectflow.stores.connection import explaining_failures, is_embedded, tracking_uri
from defectflow.stores.tracking import Run
from defectflow_flows.steps import as_task

if TYPE_CHECKING:
    from prefect_dask.task_runners import DaskTaskRunner

_PATIENCE = 60  # seconds without any worker
_GLANCE = 0.25


class Campaign(Protocol):
    """A search or an ablation."""

    def next_order(self) -> trials.Order | None: ...

    def take(self, order: trials.Order, result: Callable[[], dict[str, Any]]) -> None: ...


def require_shared_stores(project: Project) -> None:
    if project.params.dask.scheduler and (is_embedded() or not project.params.data.remote):
        raise InputError(
            "The workers of dask.scheduler share no disk with this machine. "
            "Set data.remote and MLFLOW_TRACKING_URI, where they get the data and report."
        )


def run_trials(job: Job, parent: Run, campaign: Campaign) -> None:
    settings = job.project.params.dask
    if not settings.workers and not settings.scheduler:
        while order := campaign.next_order():
            progress.info(order.key, extra={"step": "trial"})
            campaign.take(order, partial(as_task(trial), order))
        return
    progress.info("trials", extra={"step": "trials"})
    if settings.scheduler:
        trials.share_inputs(job, parent)
    with _runner(job.project) as runner:
        _keep_busy(runner, campaign, tracking_uri(job.project) if settings.scheduler else None)


def trial(order: trials.Order, tracking_uri: str | None = None) -> dict[str, Any]:
    """With a `tracking_uri`, it runs on a worker that has a disk of its own."""
    with explaining_failures():
        if tracking_uri is None:
            return trials.trial(order)
        from distributed import get_worker

        home = Path(get_worker().local_directory, "defectflow")
        with Project.of(home, {}).lock("trial", seconds=-1):  # torch's seed and threads are the process's
            return trials.trial(trials.brought_to(home, order, tracking_uri))


def _keep_busy(runner: "DaskTaskRunner", campaign: Campaign, tracking_uri: str | None) -> None:
    """One trial for each worker, so that each new trial can learn from the finished ones.

    Dask itself moves the trial of a worker that dies to another.
    """
    running: dict[Any, tuple[trials.Order, Any]] = {}
    while True:
        try:
            runner.client.wait_for_workers(1, _PATIENCE)
        except TimeoutError as error:
            raise ServiceError(f"The Dask cluster has had no worker for {_PATIENCE} s.") from error
        while len(running) < max(_workers(runner), 1) and (order := campaign.next_order()):
            future = runner.submit(as_task(trial), {"order": order, "tracking_uri": tracking_uri})
            running[future.wrapped_future] = order, future
        if not running:
            return
        time.sleep(_GLANCE)
        for order, future in [running.pop(each) for each in list(running) if each.done()]:
            campaign.take(order, future.result)


@contextmanager
def _runner(project: Project) -> Iterator["DaskTaskRunner"]:
    import dask
    from prefect_dask.task_runners import DaskTaskRunner

    settings = project.params.dask
    if settings.scheduler:
        runner, options = DaskTaskRunner(address=settings.scheduler, client_kwargs={"timeout": 15}), {}
    else:
        cluster = {
            "n_workers": settings.workers,
            "threads_per_worker": 1,
            "processes": True,
            "memory_limit": 0,
            # Whoever can reach a scheduler can run code on it, so it is on loopback, with TLS keys of its own.
            "host": "127.0.0.1",
            "security": True,
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            "local_directory": str(project.state / "dask"),
        }
        threads = max((os.cpu_count() or 1) // settings.workers, 1)
        shared = {f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")}
        options = {"distributed.worker.daemon": False, "distributed.nanny.pre-spawn-environ": shared}
        runner = DaskTaskRunner(cluster_kwargs=cluster)
    with dask.config.set(options), runner:
        try:
            _workers(runner)
        except (OSError, ValueError) as error:
            raise ServiceError(f"The Dask cluster cannot be reached: {error}") from error
        yield runner


def _workers(runner: "DaskTaskRunner") -> int:
    return len(runner.client.nthreads())  # type: ignore[no-untyped-call]
