"""Folder markers in data.source. The stack's S3 server keeps real folders, so it cannot hold these."""

from types import SimpleNamespace

import pytest

from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.stores import ingesting
from tests.making import contents, write

PHOTO = {"lot.7/images/a.png": b"pixels", "lot.7/labels/a.txt": b""}


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    """Ingests a bucket's objects, and returns what data/ then holds."""
    write(tmp_path / "params.yaml", "model.name: welds")

    def from_objects(objects):
        stamps = [(name, f'"etag" {len(content)}') for name, content in sorted(objects.items())]
        bucket = SimpleNamespace(listing=lambda: stamps, download=lambda name, path: write(path, objects[name]))
        monkeypatch.setattr(ingesting, "Prefix", lambda url: bucket)
        ingesting.ingest(Project.open(tmp_path), "s3://bucket")
        return contents(tmp_path / "data")

    return from_objects


@pytest.mark.parametrize("marker", ["lot.7", "lot.7/images", "lot.7/images/", "lot.7_$folder$", "still-empty"])
def test_a_folders_marker_is_no_file_and_an_empty_label_is(ingest, marker):
    assert ingest(PHOTO | {marker: b""}) == ingest(PHOTO | {marker: b""}) == PHOTO


def test_a_marker_may_come_before_its_files_and_outlast_them(ingest):
    always = {"b.png": b"pixels", "lot.7": b""}
    ingest(always)
    assert ingest(always | PHOTO) == ingest(always) == PHOTO | {"b.png": b"pixels"}


def test_a_file_and_a_folder_of_one_name_are_named_and_nothing_is_lost(ingest, tmp_path):
    with pytest.raises(InputError, match=r"'lot\.7' both as a file and as a folder"):
        ingest(PHOTO | {"lot.7": b"notes"})
    ingest({"lot.7": b"notes"})
    with pytest.raises(InputError, match=r"lot\.7 is a file, and a folder in data\.source"):
        ingest(PHOTO)
    assert contents(tmp_path / "data") == {"lot.7": b"notes"}
