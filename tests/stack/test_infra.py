"""The files that need a Docker engine or systemd are only read."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.stack.servers import INFRA, SERVICES, TOOLS, example

SECRETS = re.findall(r"(?m)^(\w+)=$", example())


def test_ports_are_on_loopback_and_nothing_runs_as_root():
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", ()))
    assert {service["user"] for service in SERVICES.values()} == {"1000", "postgres"}
    assert re.findall(r"(?m)^USER (.*)", (INFRA / "Dockerfile").read_text()) == ["1000"]
    assert "\nUser=defectflow\n" in (INFRA / "defectflow.service").read_text()


def test_no_secret_has_a_default():
    settings = {key: value for service in SERVICES.values() for key, value in service.get("environment", {}).items()}
    secret = [
        value for key, value in settings.items() if re.search("PASSWORD|KEY|AUTH_STRING|STORE_URI|CONNECTION", key)
    ]
    assert len(secret) == 10 and all(re.search(rf"\$\{{({'|'.join(SECRETS)}):\?\}}", value) for value in secret)


def test_the_image_copies_what_exists_and_is_not_ignored():
    copied = [
        name for line in re.findall(r"(?m)^COPY (.*) \S+$", (INFRA / "Dockerfile").read_text()) for name in line.split()
    ]
    assert sorted(copied) == sorted(re.findall(r"(?m)^!(.*)", (INFRA / "Dockerfile.dockerignore").read_text()))
    assert all((INFRA.parent / name).exists() for name in copied)


def test_a_run_that_is_killed_for_memory_does_not_stop_the_service():
    assert "\nOOMPolicy=continue\n" in (INFRA / "defectflow.service").read_text()


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    unit = tmp_path / "defectflow.service"
    unit.write_text((INFRA / unit.name).read_text().replace("/opt/defectflow", sys.prefix))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "defectflow" not in done.stderr, done.stderr


@pytest.mark.stack
def test_compose_accepts_the_file_only_with_its_secrets():
    (compose,) = (file for file in TOOLS.parent.rglob("docker-compose") if file.is_file() and not file.is_symlink())
    command = [compose, "--env-file", "example.env", "--profile", "dask", "config", "--format", "json"]
    assert "required variable" in subprocess.run(command, cwd=INFRA, env={}, capture_output=True, text=True).stderr
    filled = subprocess.run(command, cwd=INFRA, env=dict.fromkeys(SECRETS, "/x"), capture_output=True, check=True)
    assert json.loads(filled.stdout)["services"].keys() == SERVICES.keys()
