"""Publishing into a folder, and pulling from one. tests/stack holds a folder to all that holds for S3."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from defectflow.config.loading import load_params
from defectflow.errors import InputError, OutageError, ServiceError
from defectflow.runtime import Card
from defectflow.serving.watching import ModelWatcher
from defectflow.steps import share
from defectflow.stores.file_share import FileShare
from defectflow.stores.published import Published
from defectflow.stores.pulling import pull
from defectflow.stores.registry import Registry
from tests.making import contents, write
from tests.stores.versions import promote, publish_by_hand, write_tiny_model


@pytest.fixture
def folder(tmp_path):
    publish_by_hand(tmp_path / "产线 [1]", write_tiny_model(tmp_path / "one", lineage={"version": 1}), 1)
    return tmp_path / "产线 [1]"


def test_a_rollback_is_not_published_into_the_empty_place_of_a_share_that_is_away(project, tmp_path):
    project = project.changed({"model.publish": "../mount"})
    mount = tmp_path / "mount"
    for version in (1, 2):
        promote(project)
        assert share.publish(project) == version
    mount.rename(tmp_path / "away")
    mount.mkdir()
    Registry(project).rollback("")
    with pytest.raises(OutageError, match="Is the share mounted"):
        share.publish(project)
    assert list(mount.iterdir()) == []

    (mount / "claims").mkdir()
    assert share.publish(project) == pull(Published(str(mount)), tmp_path / "line") == 1
    with pytest.raises(InputError, match="inside the project's data"):
        share.prepare_run(project.changed({"model.publish": "data/models"}))


@pytest.mark.parametrize("name", ["versions/2/model.onnx", "versions/2/card.json", "versions/2.json", "champion.json"])
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_cut_or_lost_file_leaves_the_line_its_model(folder, tmp_path, name, is_lost):
    source = Published(str(folder))
    pull(source, tmp_path / "line")
    before = contents(tmp_path / "line")
    publish_by_hand(folder, write_tiny_model(tmp_path / "two", threshold=0.7), 2)
    write(folder / name, (folder / name).read_bytes()[:-9])
    if is_lost:
        (folder / name).unlink()
    with pytest.raises((InputError, ServiceError), match=r"model\.onnx|\.json|no version 2|no champion"):
        pull(source, tmp_path / "line")
    assert contents(tmp_path / "line") == before


def test_a_half_copied_share_does_not_give_another_model_of_the_champions_number(folder, tmp_path):
    publish_by_hand(tmp_path / "anew", write_tiny_model(tmp_path / "two", threshold=0.7), 1)
    shutil.copy(tmp_path / "anew" / "champion.json", folder)
    with pytest.raises(ServiceError, match="still being copied"):
        pull(Published(str(folder)), tmp_path / "line")


def test_a_served_model_outlasts_its_share_and_is_followed_when_that_is_back(folder, tmp_path):
    watcher = ModelWatcher(Published(str(folder)))
    away = folder.rename(tmp_path / "away")
    watcher.look()
    assert watcher.model.identity["version"] == 1 and "Is the share connected" in watcher.fault
    publish_by_hand(away, write_tiny_model(tmp_path / "two", lineage={"version": 2}), 2)
    away.rename(folder)
    watcher.look()
    assert watcher.model.identity["version"] == 2 and watcher.fault is None


def test_a_write_that_fails_halfway_shows_the_old_file(folder, monkeypatch):
    def lose_connection(_):
        raise OSError(errno.EHOSTDOWN, "Host is down")

    before = contents(folder)
    monkeypatch.setattr(os, "fsync", lose_connection)
    store = FileShare(".", folder)
    for write_object, name in ((store.write, "champion.json"), (store.create, "claims/2")):
        with pytest.raises(OutageError, match="Host is down"):
            write_object(name, b"new")
    assert contents(folder) == before


def test_of_many_who_claim_one_name_at_once_one_wins(tmp_path):
    store = FileShare("share", tmp_path)
    with ThreadPoolExecutor(8) as pool:
        for name in "abcde":
            assert sum(pool.map(store.create, [name] * 8, [bytes([number]) for number in range(8)])) == 1
    assert sorted(store.names_in(".")) == list("abcde")


def test_a_claim_is_written_once_on_a_share_without_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "link", refuse)
    store = FileShare("share", tmp_path)
    assert [store.create("claim", content) for content in (b"mine", b"yours", b"mine")] == [True, False, True]


def test_a_folder_can_be_copied_and_named_as_people_type_it(folder, tmp_path, monkeypatch):
    shutil.copytree(folder, tmp_path / "usb stick")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for address in ("usb stick", "./usb stick/", "~/usb stick"):
        assert pull(Published(address), tmp_path / "line") == Card.load(tmp_path / "line").lineage["version"] == 1


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("bucket/models", "no folder .*bucket/models.* s3://bucket/path"),
        ("one", "one model's folder"),
        ("one/card.json", "not a folder"),
        ("\\\\server\\models", "Windows path"),
        ("//server/models", "Windows path"),
        ("Z:\\models", "Windows path"),
        ("smb://server/models", "mounted share"),
        ("", "folder's path"),
    ],
)
def test_a_wrong_address_is_named(folder, tmp_path, address, cause):
    with pytest.raises(InputError, match=cause):
        pull(Published(address, tmp_path), tmp_path / "line")


@pytest.mark.parametrize("address", ["s3:/bucket", "s3//bucket", "s3://", "gs://bucket", "s3://k:s@b", '"D:\\new"'])
def test_a_mistyped_url_is_not_taken_for_a_folder(address):
    with pytest.raises(InputError, match=r"model\.publish.*folder's path"):
        load_params(None, [f"model.publish={address}"])
