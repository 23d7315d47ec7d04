"""The ui command."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from defectflow.cli.output import say
from defectflow.errors import ServiceError

_HOST = "127.0.0.1"


def ui(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of MLflow's pages.")] = 5000,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of Prefect's pages.")] = 4200,
) -> None:
    """Serve the project's MLflow and Prefect pages on this machine only, until Ctrl-C."""
    from importlib.metadata import entry_points

    from defectflow.project import Project
    from defectflow.steps.preflight import require_unix

    require_unix("defectflow ui")
    project = Project.open(".")

    from defectflow.stores.connection import is_embedded, tracking_uri
    from defectflow.stores.experiments import experiment_page
    from defectflow_flows.support import server

    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | server.environment(project.state / "prefect")
    servers = {}
    pages = {}
    if is_embedded():
        store = ["--backend-store-uri", tracking_uri(project), "--no-serve-artifacts", "--workers", "1"]
        if entry_points(group="mlflow.app", name="defectflow"):  # a checkout that is only on the path has none
            store += ["--app-name", "defectflow"]
        servers["MLflow"] = (mlflow_port, ["mlflow", "server", *store])
        pages["MLflow"] = experiment_page(project)
    if not os.environ.get("PREFECT_API_URL"):
        environment["PREFECT_API_URL"] = f"http://{_HOST}:{prefect_port}/api"
        servers["Prefect"] = (prefect_port, ["prefect", "server", "start"])
    if len(servers) < 2:
        say("A server that your environment names has pages of its own, and is not started here.")

    log = project.state / "ui.log"
    with log.open("w") as output, ExitStack() as stack:
        processes = []
        for name, (port, command) in servers.items():
            if _answers(port):
                raise ServiceError(f"Port {port} is in use. Choose another with --{name.lower()}-port.")
            arguments = [sys.executable, "-m", *command, "--host", _HOST, "--port", str(port)]
            process = subprocess.Popen(
                arguments, env=environment, stdout=output, stderr=output, cwd=project.state, start_new_session=True
            )
            stack.callback(_stop, process)
            processes.append(process)
        waiting = dict(servers)
        while processes:
            if any(process.poll() is not None for process in processes):
                raise ServiceError(f"A server stopped. The details are in {log}")
            for name in [name for name, (port, _) in waiting.items() if _answers(port)]:
                address = f"http://{_HOST}:{waiting.pop(name)[0]}{pages.get(name, '')}"
                say(f"{name}: {address}" + ("" if waiting else "\nCtrl-C stops both."))
            time.sleep(0.3)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With the workers that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.wait()
