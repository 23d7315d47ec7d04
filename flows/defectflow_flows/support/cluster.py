"""Where trials run: in this process, on local Dask workers, or on an existing Dask cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from prefect.futures import PrefectFuture, wait

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.steps.job import Job, progress
from defectflow.steps.remote_trials import download_inputs, upload_inputs
from defectflow.steps.trials import TrialReport, TrialSpec, run_trial
from defectflow.stores.connection import explaining_failures, is_embedded, tracking_uri
from defectflow.stores.tracking import Run
from defectflow_flows.support.tasks import as_task

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_WORKER_TIMEOUT = 60  # seconds without any worker
_POLL_SECONDS = 0.25


class TrialSource(Protocol):
    """Hands out trials and records what they gave: a search or an ablation."""

    def next_trial(self) -> TrialSpec | None:
        """Start the next trial, or return None if there is no other."""

    def record(self, spec: TrialSpec, get_report: Callable[[], TrialReport]) -> None:
        """Record a trial. `get_report` waits for its report, and raises what the trial raised."""


def require_shared_stores(project: Project) -> None:
    """Refuse a remote cluster whose workers could neither get the data nor report."""
    if project.params.dask.scheduler and (is_embedded() or not project.params.data.remote):
        raise InputError(
            "The workers of dask.scheduler share no disk with this machine. "
            "Set data.remote and MLFLOW_TRACKING_URI, where they get the data and report."
        )


def run_trials(job: Job, parent: Run, source: TrialSource) -> None:
    """Run all of the trials of `source`, where the `dask` settings say."""
    settings = job.project.params.dask
    if not settings.workers and not settings.scheduler:
        for spec in iter(source.next_trial, None):
            progress.info(spec.key, extra={"step": "trial"})
            source.record(spec, partial(as_task(trial), spec))
        return
    progress.info("trials", extra={"step": "trials"})
    if settings.scheduler:
        upload_inputs(job, parent)
    with _connected(job.project) as client:
        _keep_busy(client, source, _without_secrets(tracking_uri(job.project)) if settings.scheduler else None)


def trial(spec: TrialSpec, tracking_uri: str | None = None) -> TrialReport:
    """Run one trial in this process. A `tracking_uri` says that this is a worker with a disk of its own."""
    with explaining_failures():
        if tracking_uri is None:
            return run_trial(spec)
        from distributed import get_worker

        home = Path(get_worker().local_directory, "defectflow")
        with Project.of(home, {}).lock("trial", seconds=-1):  # torch's seed and threads are the process's
            return run_trial(download_inputs(spec, home, tracking_uri))


def _without_secrets(uri: str) -> str:
    """A server's address without the user, password and options that it may hold."""
    parts = urlsplit(uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if parts.scheme else uri


def _keep_busy(client: "Client", source: TrialSource, tracking_uri: str | None) -> None:
    """Keep one trial on each worker and no more, so that each new trial can learn from the finished ones.

    Dask itself moves the trial of a worker that dies to another.
    """
    running: list[tuple[TrialSpec, PrefectFuture[TrialReport]]] = []
    while True:
        try:
            client.wait_for_workers(1, _WORKER_TIMEOUT)
        except TimeoutError as error:
            raise ServiceError(f"The Dask cluster has had no worker for {_WORKER_TIMEOUT} s.") from error
        while len(running) < max(_workers(client), 1):
            spec = source.next_trial()
            if spec is None:
                break
            running.append((spec, _submit(client, spec, tracking_uri)))
        if not running:
            return
        finished, _ = wait([future for _, future in running], timeout=_POLL_SECONDS)
        for spec, future in running:
            if future in finished:
                source.record(spec, future.result)
        running = [(spec, future) for spec, future in running if future not in finished]


def _submit(client: "Client", spec: TrialSpec, tracking_uri: str | None) -> PrefectFuture[TrialReport]:
    """Send a trial to Dask. Its Prefect task stays here and waits: a task takes Prefect's password where it goes."""
    sent = client.submit(trial, spec, tracking_uri, pure=False)

    def report() -> TrialReport:
        result: TrialReport = sent.result()
        return result

    return as_task(report, name="trial").submit()


@contextmanager
def _connected(project: Project) -> Iterator["Client"]:
    """A client of the scheduler in the settings, or of local workers that end with the block."""
    from distributed import Client

    with ExitStack() as stack:
        try:
            scheduler = project.params.dask.scheduler or stack.enter_context(_local_cluster(project))
            client = stack.enter_context(Client(scheduler, timeout=15, set_as_default=False))  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise ServiceError(f"The Dask cluster cannot be reached: {error}") from error
        yield client


@contextmanager
def _local_cluster(project: Project) -> Iterator["LocalCluster"]:
    import dask
    from distributed import LocalCluster

    workers = project.params.dask.workers
    threads = max((os.cpu_count() or 1) // workers, 1)
    shared = {f"{library}_NUM_THREADS": threads for library in ("OMP", "MKL", "OPENBLAS")}
    with (
        dask.config.set({"distributed.worker.daemon": False, "distributed.nanny.pre-spawn-environ": shared}),
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            # Whoever can reach a scheduler can run code on it, so it is on loopback, with TLS keys of its own.
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(project.state / "dask"),
        ) as cluster,
    ):
        yield cluster


def _workers(client: "Client") -> int:
    return len(client.nthreads())  # type: ignore[no-untyped-call]
