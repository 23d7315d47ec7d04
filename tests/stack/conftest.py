import os
import secrets

import boto3
import pytest

from defectflow.project import Project
from tests.making import plenty, write, write_dataset
from tests.stack.servers import TOOLS, Stack


@pytest.fixture(scope="session")
def servers():
    if not (TOOLS / "weed").exists():
        pytest.fail("The team servers are not installed. Run these tests with 'make test-stack'.")
    with Stack() as stack:
        stack.start_all()
        yield stack


@pytest.fixture
def stack(servers, monkeypatch):
    """The servers, with this process set up as a team member's."""
    for key, value in servers.environment().items():
        if os.environ.get(key) != value:
            monkeypatch.setenv(key, value)
    return servers


@pytest.fixture
def s3(stack):
    return boto3.Session().client("s3")


@pytest.fixture
def member(stack, tmp_path):
    """A small project with a name and a prefix of its own."""
    name = f"model-{secrets.token_hex(4)}"
    write(tmp_path / "a/params.yaml", f"model.name: {name}\ndata.remote: s3://defectflow/{name}/dvc")
    write_dataset(tmp_path / "a/data", plenty(6))
    return Project.open(tmp_path / "a")
