"""The team's MLflow server, as a second member and a browser behind a proxy meet it."""

import secrets

import httpx
import pytest

from defectflow.stores.connection import connect
from defectflow.stores.tracking import Run
from tests.stack.servers import PROXY

pytestmark = pytest.mark.stack


@pytest.fixture
def admin(stack):
    with httpx.Client(base_url=stack.url("mlflow"), auth=("admin", stack.variables["MLFLOW_PASSWORD"])) as client:
        yield client


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        (PROXY, f"https://{PROXY}", 200),
        ("localhost:15000", "http://localhost:15000", 200),  # an SSH tunnel
        (PROXY, "https://elsewhere.invalid", 403),
        ("elsewhere.invalid", f"https://{PROXY}", 403),
    ],
)
def test_the_pages_work_through_the_proxy_or_a_tunnel_and_for_no_other_site(admin, host, origin, status):
    """The request goes to loopback, with the headers that a proxy passes on."""
    headers = {"Host": host, "Origin": origin}
    answer = admin.post("ajax-api/2.0/mlflow/experiments/search", json={"max_results": 1}, headers=headers)
    assert answer.status_code == status, answer.text


def test_a_second_account_can_do_all_that_a_run_and_a_promotion_need(admin, member, monkeypatch):
    name = member.params.model.name
    Run.start(member, "first", {})
    for model in (name, f"{name}.lock"):
        connect(member).create_registered_model(model)
    account = {"username": name, "password": secrets.token_hex(16)}
    admin.post("api/2.0/mlflow/users/create", json=account).raise_for_status()
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", account["username"])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", account["password"])

    run = Run.start(member, "second", {})
    run.log_text("weights", "model/file.txt")
    client = connect(member)
    version = client.create_model_version(name, f"{client.get_run(run.id).info.artifact_uri}/model", run.id).version
    client.set_registered_model_alias(name, "challenger", version)
    client.delete_registered_model_alias(name, "challenger")
    client.delete_registered_model(f"{name}.lock")
    assert [each.version for each in client.search_model_versions(f"name = '{name}'")] == [version]

    another = {"username": f"{name}-2", "password": secrets.token_hex(16)}
    assert admin.post("api/2.0/mlflow/users/create", json=another, auth=tuple(account.values())).status_code == 403
