import shutil

import pytest

from defectflow.project import Project
from defectflow.stores.connection import tracking_uri
from tests.making import plenty, write, write_dataset


@pytest.fixture(scope="session")
def blank(tmp_path_factory):
    root = tmp_path_factory.mktemp("blank")
    write(root / "params.yaml", "model:\n  name: welds")
    write_dataset(root / "data", plenty(6))
    tracking_uri(Project.open(root))
    return root


@pytest.fixture
def project(blank, tmp_path):
    return Project.open(shutil.copytree(blank, tmp_path / "my project"))
