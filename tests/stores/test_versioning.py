import os
import shutil
import subprocess
import sys

import pytest

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.stores import backup
from defectflow.stores.versioning import add_version, freeze, restore
from tests.making import contents, write


def test_an_edit_in_place_is_a_new_version_and_leaves_the_old_one_whole(project, tmp_path):
    original, first = contents(project.data), add_version(project)
    frozen, label = freeze(project, first), project.data / "Annotations/p0.xml"
    times = label.stat()
    with label.open("r+b") as file:
        file.write(original["Annotations/p0.xml"].replace(b"crack", b"crock"))
    os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(frozen) == original

    second = add_version(project)
    assert second != first and second in (project.root / "data.dvc").read_text()
    assert contents(freeze(project, second)) == contents(project.data)
    restore(project, first, tmp_path / "old")
    assert contents(tmp_path / "old") == original


def test_clutter_makes_no_new_version_and_dvc_itself_agrees(project):
    first = add_version(project)
    for name in (".DS_Store", "images/Thumbs.DB", "__MACOSX/images/._p0.png"):
        write(project.data / name, b"x")
    assert add_version(project) == first
    assert subprocess.run([sys.executable, "-m", "dvc", "status", "--quiet"], cwd=project.root).returncode == 0


def test_a_damaged_cache_is_noticed_and_mended_from_the_remote(project, tmp_path):
    remote = Project.open(project.root, [f"data.remote={tmp_path / 'remote'}"])
    version = add_version(remote)
    backup.push(remote, version)
    victim = next(file for file in (project.root / ".dvc/cache").rglob("*") if file.is_file() and not file.suffix)
    victim.chmod(0o644)
    victim.write_bytes(b"damaged")
    with pytest.raises(ServiceError, match="missing or damaged"):
        restore(project, version, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    shutil.rmtree(project.root / ".dvc/cache")
    restore(remote, version, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(project.data)


def test_a_lost_or_damaged_object_in_the_remote_is_named_and_a_push_mends_it(project, tmp_path):
    project = project.changed({"data.remote": str(tmp_path / "remote")})
    version = add_version(project)
    assert backup.push(project, version) == backup.verify(project, version) == {}
    stored = {content: tmp_path / "remote" / name for name, content in contents(tmp_path / "remote").items()}
    lost, damaged = (stored[(project.data / f"images/p{number}.png").read_bytes()] for number in (0, 1))
    lost.unlink()
    damaged.chmod(0o644)
    damaged.write_bytes(bytes(damaged.stat().st_size))
    faults = {"images/p0.png": "missing", "images/p1.png": "damaged"}
    assert backup.verify(project, version) == faults == backup.push(project, version)
    assert backup.verify(project, version) == {}


def test_restore_overwrites_nothing(project):
    with pytest.raises(InputError, match="not empty"):
        restore(project, add_version(project), project.data)


def test_a_linked_folder_is_refused_rather_than_left_out(project, tmp_path):
    write(tmp_path / "elsewhere/a.png", b"x")
    (project.data / "more").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="more is a link"):
        add_version(project)
