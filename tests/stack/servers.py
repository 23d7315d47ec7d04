"""The services of infra/compose.yaml as native processes, with that file's commands and settings.

Only addresses and folders change: every service is on a free port of 127.0.0.1.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import yaml

from tests.cli.commands import background, free_port, wait_until

INFRA = Path(__file__).parents[2] / "infra"
TOOLS = Path(sys.prefix, "stack/bin")
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
PORTS = {"postgres": 5432, "s3": 8333, "mlflow": 5000, "prefect": 4200}
PROXY = "mlflow.plant.invalid"
"""The host name of a TLS proxy. It only ever appears in headers."""
HEALTH = {"s3": "/", "mlflow": "/health", "prefect": "/api/health"}


class Stack(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.folder.chmod(0o755)
        self.ports, self.running = {name: free_port() for name in PORTS}, {}
        self.variables = {name: secrets.token_hex(16) for name in re.findall(r"(?m)^(\w+)=$", example())}
        self.variables["MLFLOW_PROXY_HOST"] = PROXY
        self._weed = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        self._weed.append(f"-s3.port.grpc={free_port()}")

    def start_all(self):
        self._start_postgres()
        for name in ("s3", "mlflow", "prefect"):
            self.start(name)
        for name in HEALTH:
            self.wait_for(name)
        wait_until(lambda: not subprocess.run(self.command("bucket"), env=self.environment("bucket")).returncode)

    def start(self, name, folder=None, **variables):
        self.variables |= variables
        command = self.command(name) + self._weed * (name == "s3")
        self.running[name] = own = self.enter_context(ExitStack())
        own.process = own.enter_context(
            background(command, folder or self.folder, self.log(name), env=self.environment(name))
        )

    def stop(self, name):
        self.running.pop(name).close()

    def wait_for(self, name):
        def answers():
            assert self.running[name].process.poll() is None, self.log(name).read_text()
            with suppress(httpx.TransportError):
                return httpx.get(self.url(name) + HEALTH[name]).status_code < 500

        wait_until(answers)

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def log(self, name):
        return self.folder / f"{name}.log"

    def command(self, name):
        return [self._here(word) for word in SERVICES[name].get("entrypoint", []) + SERVICES[name]["command"]]

    def environment(self, name="worker"):
        path = os.pathsep.join(map(str, [Path(sys.executable).parent, TOOLS, INFRA, os.environ["PATH"]]))
        own = {key: self._here(value) for key, value in SERVICES[name]["environment"].items()}
        return os.environ | {"PATH": path, "PREFECT_HOME": str(self.folder / f"{name}-home")} | own

    def _here(self, text):
        for name, port in PORTS.items():
            text = re.sub(rf"({name}|localhost|127.0.0.1):{port}\b", f"127.0.0.1:{self.ports[name]}", text)
            text = text.replace(f"port={port}", f"port={self.ports[name]}")
        text = text.replace("0.0.0.0", "127.0.0.1").replace("/tmp/", f"{self.folder}/")
        text = text.replace("-dir=/data", f"-dir={self.folder}")
        return re.sub(r"\$\{(\w+):[?-](.*?)\}", lambda found: self.variables.get(found[1], found[2]), text)

    def _start_postgres(self):
        """As its image does it. It refuses to run as root."""
        tools = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
        settings, home = self.environment("postgres"), self.folder / "postgres"
        home.mkdir()
        (home / "password").write_text(settings["POSTGRES_PASSWORD"])
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(home, **user)
        options = [
            "-U",
            settings["POSTGRES_USER"],
            "--pwfile",
            "password",
            settings["POSTGRES_INITDB_ARGS"],
            "--no-sync",
        ]
        subprocess.run([tools / "initdb", "data", *options], cwd=home, check=True, capture_output=True, **user)
        address = ["-h", "127.0.0.1", "-p", str(self.ports["postgres"])]
        command = [tools / "postgres", "-D", "data", *address, "-k", home, "-F"]
        server = self.enter_context(background(command, home, self.log("postgres"), **user))
        self.callback(lambda: (server.terminate(), server.wait()))  # its children are in groups of their own
        wait_until(lambda: not subprocess.run([tools / "pg_isready", "-q", *address]).returncode)
        client = [
            tools / "psql",
            "-q",
            *address,
            "-U",
            settings["POSTGRES_USER"],
            "-f",
            INFRA / "databases.sql",
            "postgres",
        ]
        subprocess.run(client, env={"PGPASSWORD": settings["POSTGRES_PASSWORD"]}, check=True)


def example():
    return (INFRA / "example.env").read_text()
