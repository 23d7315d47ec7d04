"""DVC's own commands, in projects that are in git from the start, get there later, or never do."""

import shutil
import subprocess

import pytest
from dvc.repo import Repo

from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.stores import backup
from defectflow.stores.versioning import add_version, freeze, restore
from tests.making import contents, write

FIRST_RELEASE_CONFIG = "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Data")


def own_dvc(folder, tmp_path):
    """DVC as its command line opens it, but with its store of hashes kept in the test's folder."""
    return Repo(str(folder), config={"core": {"site_cache_dir": str(tmp_path / "hashes")}})


@pytest.mark.parametrize("history", ["git first", "git later", "inside a repository", "first release"])
def test_dvc_keeps_committed_versions_and_a_clone_can_pull(project, tmp_path, history):
    project = project.changed({"data.remote": str(tmp_path / "remote")})
    top = project.root
    if history == "inside a repository":
        top = tmp_path / "plant"
        project = Project.of(shutil.copytree(project.root, top / "line 1"), project.values)
    if history == "git later":
        add_version(project)
    git(top, "init")
    first = add_version(project)
    original = contents(project.data)
    backup.push(project, first)
    if history == "first release":
        write(project.root / ".dvc/config", FIRST_RELEASE_CONFIG)
    commit(top)
    write(project.data / "Annotations/p0.xml", "<annotation/>")
    backup.push(project, add_version(project))
    commit(top)

    with own_dvc(project.root, tmp_path) as dvc:
        dvc.gc(all_commits=True, cloud=True, force=True)
    assert backup.verify(project, first) == {}
    restore(project.changed({"data.remote": None}), first, tmp_path / "old")
    assert contents(tmp_path / "old") == original
    assert "p0" not in git(top, "ls-files")
    add_version(project)
    assert git(top, "status", "--porcelain") == ""

    git(tmp_path, "clone", str(top), "clone")
    clone = tmp_path / "clone" / project.root.relative_to(top)
    with own_dvc(clone, tmp_path) as dvc:
        dvc.pull()
    assert contents(clone / "data") == contents(project.data)


def test_a_project_that_its_repository_ignores_counts_as_outside_git(project, tmp_path):
    git(tmp_path, "init")
    write(tmp_path / ".gitignore", "/my project")
    add_version(project)
    with own_dvc(project.root, tmp_path) as dvc:
        assert dvc.status() == {}
        assert [out.def_path for out in dvc.index.outs] == ["data"]


def test_the_users_own_dvc_settings_are_kept(project):
    config = write(project.root / ".dvc/config", "# ours\n[core]\nremote = nas\n['remote \"nas\"']\nurl = /mnt/nas\n")
    add_version(project.changed({"data.remote": "../备份, new"}))
    with own_dvc(project.root, project.root.parent) as dvc:
        assert dvc.config["core"]["remote"] == "nas"
        assert dvc.config["remote"]["defectflow"]["url"] == str(project.root.parent / "备份, new")
    assert config.read_text().startswith("# ours")


def test_this_checkouts_dvc_files_are_as_a_run_leaves_them(project, pytestconfig):
    names = [".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore"]
    tracked = {name: (pytestconfig.rootpath / name).read_bytes() for name in names}
    for name, content in tracked.items():
        write(project.root / name, content)
    git(project.root, "init")
    add_version(project)
    assert {name: (project.root / name).read_bytes() for name in names} == tracked


@pytest.mark.parametrize("name", ["images.dvc", "images/p0.png.dvc", "dvc.yaml"])
def test_dvc_files_from_a_folders_earlier_life_are_no_part_of_a_version(project, name):
    original = contents(project.data)
    pointer = "outs:\n- md5: 0123456789abcdef0123456789abcdef.dir\n  hash: md5\n  path: images\n"
    write(project.data / name, "stages:\n  a: {cmd: a, outs: [images]}" if name == "dvc.yaml" else pointer)
    assert contents(freeze(project, add_version(project))) == original


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data/images/.dvc/config", "", r"images/\.dvc"),
        ("data/.dvc/config", "", r"data/\.dvc"),
        (".dvcignore", "*.xml", r"\.dvcignore.*p0\.xml"),
        ("data.dvc", "<<<<<<< HEAD\nouts: [\n", r"data\.dvc"),
    ],
)
def test_a_version_never_lacks_files_in_silence(project, name, content, cause):
    write(project.root / name, content)
    with pytest.raises(InputError, match=cause):
        add_version(project)
