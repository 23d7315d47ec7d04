"""Projects with registries of their own, publishing to a real S3 store and to a folder."""

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.runtime import Card
from defectflow.steps import share
from defectflow.stores.connection import connect
from defectflow.stores.published import Published
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry
from defectflow.stores.s3 import Prefix
from tests.making import contents, write
from tests.stores.versions import promote, promote_as_first_release, publish_by_hand

pytestmark = pytest.mark.stack


@pytest.fixture(params=["S3", "folder"])
def url(stack, monkeypatch, request, tmp_path):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return f"s3://defectflow/{secrets.token_hex(4)}" if request.param == "S3" else str(tmp_path / "share/welds")


def clone(folder, url):
    write(folder / "params.yaml", f"model.name: welds\nmodel.publish: {url}")
    return Project.open(folder)


def objects(url):
    return dict(Prefix(url).listing()) if url.startswith("s3:") else contents(Path(url))


def publish_as_first_release(project, url, scratch):
    publish_by_hand(url, scratch, pull(Registry(project), scratch))


@pytest.mark.parametrize("by_first_release", [False, True])
def test_a_clone_is_refused_and_a_moved_or_restored_project_is_not(url, tmp_path, by_first_release):
    own = clone(tmp_path / "own", url)
    if by_first_release:
        promote_as_first_release(own)
        publish_as_first_release(own, url, tmp_path / "scratch")
    else:
        promote(own)
        share.publish(own)
    shutil.copytree(own.root, tmp_path / "backup")
    before = objects(url)

    other = clone(tmp_path / "other", url)
    with pytest.raises(InputError, match="another registry"):
        share.prepare_run(other)
    for _ in range(2):
        promote(other)
        with pytest.raises(InputError, match="another registry"):
            share.publish(other)
    assert objects(url) == before

    assert share.publish(Project.open(shutil.move(own.root, tmp_path / "moved"))) == 1
    restored = Project.open(tmp_path / "backup")
    promote(restored)
    assert share.publish(restored) == pull(Published(url), tmp_path / "line") == 2
    Registry(restored).rollback("")
    assert share.publish(restored) == 1 and before.items() <= objects(url).items()


def test_a_copy_that_has_fallen_behind_overwrites_nothing(url, tmp_path):
    own = clone(tmp_path / "own", url)
    promote(own)
    copy = Project.open(shutil.copytree(own.root, tmp_path / "copy"))
    promote(own)
    share.publish(own)
    before = objects(url)
    for _ in range(3):
        with pytest.raises(InputError, match="never overwritten"):
            share.publish(copy)
        promote(copy)
    assert objects(url) == before


def test_deleting_the_published_version_does_not_cost_the_prefix(url, tmp_path):
    own = clone(tmp_path / "own", url)
    promote_as_first_release(own)
    publish_as_first_release(own, url, tmp_path / "scratch")
    connect(own).delete_model_version("welds", "1")
    promote(own)
    assert share.publish(own) == 2


def test_of_many_who_claim_one_name_at_once_one_wins(url):
    store = Published(url).store
    with ThreadPoolExecutor(8) as pool:
        for name in "abcde":
            assert sum(pool.map(store.create, [name] * 8, [bytes([number]) for number in range(8)])) == 1


def test_nothing_is_pointed_to_that_does_not_read_back_and_publishing_again_mends_it(url, tmp_path, monkeypatch):
    own = clone(tmp_path / "own", url)
    run = promote(own)
    store = Published(url).store
    write_whole = type(store).write
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="does not read back"):
        patch.setattr(type(store), "write", lambda self, name, content: write_whole(self, name, content[:-1]))
        share.publish(own)
    assert Published(url).champion() is None
    share.publish(own)
    store.write("versions/1/model.onnx", b"damaged")
    share.publish(own)
    pull(Published(url), tmp_path / "line")
    assert Card.load(tmp_path / "line").lineage["run_id"] == run.id
    assert json.loads(store.read("champion.json", 10**6))["format"] == 1


def test_on_a_server_too_a_version_outlives_its_experiment(member, tmp_path):
    run = promote_as_first_release(member)
    registry = Registry(member)
    registry.catch_up()
    promote(member)
    client = connect(member)
    client.delete_experiment(client.get_run(run.id).info.experiment_id)
    assert [version.files for version in registry.versions()] == ["1", "source"]
    assert [pull(registry, tmp_path / "line", version) for version in (1, 2)] == [1, 2]
