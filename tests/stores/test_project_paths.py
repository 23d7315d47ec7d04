"""A project keeps its stores inside its folder, and its name, whatever the folder is called."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from defectflow.errors import InputError
from defectflow.project import Project
from defectflow.steps.create import create_project
from defectflow.stores.connection import artifact_root
from defectflow.stores.experiments import list_runs
from defectflow.stores.redundancy import single_copy_warning
from defectflow.stores.tracking import Run
from defectflow.stores.versioning import add_version, freeze
from tests.making import contents, write

ODD = "a%20b %25 100% c?d=e#f [x]* $HOME $home;'产线"

FLOW = """
import sys
from pathlib import Path
from defectflow_flows.support.server import embedded_server

with embedded_server(Path(sys.argv[1])):
    from prefect import flow
    print(flow(lambda: "ran", name="probe")())
"""


@pytest.mark.parametrize("name", ["a%20b", "a%25", "a?b", ODD])
def test_mlflow_and_dvc_stay_inside_the_project(blank, tmp_path, name):
    project = Project.open(shutil.copytree(blank, tmp_path / "top" / name))
    run = Run.start(project, "run", {})
    run.log_text("kept", "note.txt")
    assert contents(freeze(project, add_version(project))) == contents(project.data)
    assert list((tmp_path / "top").iterdir()) == [project.root]

    moved = Project.open(project.root.rename(tmp_path / "moved"))
    assert Run(moved, run.id).download("note.txt", tmp_path / "out").read_text() == "kept"


@pytest.mark.parametrize(("name", "stray"), [("a?b", "a"), ("a%20b", "a b/.defectflow/mlflow.db")])
@pytest.mark.parametrize("own", [True, False])
def test_a_database_that_an_unquoted_path_put_elsewhere_is_taken_back(project, blank, tmp_path, name, stray, own):
    run = Run.start(project, "run", {})
    odd = Project.open(shutil.copytree(blank, tmp_path / name))
    database = write(tmp_path / stray, (project.state / "mlflow.db").read_bytes())
    if own:
        with closing(sqlite3.connect(database)) as link, link:
            link.execute("UPDATE experiments SET artifact_location = ? WHERE name = 'welds'", [artifact_root(odd)])
    assert [listing.id for listing in list_runs(odd)] == [run.id] * own


def test_braces_in_the_path_which_break_dvc_are_refused(blank, tmp_path):
    with pytest.raises(InputError, match="curly brackets"):
        add_version(Project.open(shutil.copytree(blank, tmp_path / "line {a}")))


@pytest.mark.slow
def test_prefect_starts_and_stays_inside_the_project(tmp_path):
    home = tmp_path / ODD / "prefect"
    done = subprocess.run([sys.executable, "-c", FLOW, home], capture_output=True, text=True, timeout=300)
    assert done.stdout == "ran\n", done.stderr
    assert (home / "prefect.db").exists()
    assert list(tmp_path.iterdir()) == [home.parent]


@pytest.mark.parametrize("content", ["", "# all gone\n", "model:\n", "model:\n  name:\n", "train.epochs: 3"])
def test_a_project_without_a_name_is_refused(project, content):
    write(project.root / "params.yaml", content)
    with pytest.raises(InputError, match=r"model\.name"):
        Project.open(project.root)
    with pytest.raises(InputError, match=r"model\.name"):
        create_project(project.root, project.data)


def test_init_names_a_new_project_and_never_renames_an_old_one(project, tmp_path):
    write(tmp_path / "new/params.yaml", "train:\n  epochs: 3")
    params = create_project(tmp_path / "new", project.data).params
    assert params.model.name.startswith("new-")
    assert params.train.epochs == 3
    (project.root / "params.yaml").unlink()
    with pytest.raises(InputError, match="lose its champion"):
        create_project(project.root, project.data)


@pytest.mark.parametrize("content", [b"{train.epochs: 3}", "train.epochs: 3 # few".encode("utf-16")])
def test_init_leaves_a_file_alone_to_which_it_cannot_add_a_name(project, tmp_path, content):
    params = write(tmp_path / "new/params.yaml", content)
    with pytest.raises(InputError, match=r"model\.name"):
        create_project(params.parent, project.data)
    assert params.read_bytes() == content


@pytest.mark.parametrize(
    ("remote", "tracking", "alone"),
    [
        (None, "", ["dataset", "model"]),
        ("backup", "sqlite:///{root}/own.db", ["dataset", "model"]),
        ("../backup", "", ["model"]),
        (None, "http://127.0.0.1:5000", ["dataset"]),
        ("s3://bucket/dvc", "http://127.0.0.1:5000", []),
    ],
)
def test_what_exists_in_one_place_only_is_named(project, monkeypatch, remote, tracking, alone):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking.format(root=project.root))
    warning = single_copy_warning(project.changed({"data.remote": remote}))
    assert [kind for kind in ("dataset", "model") if f"{kind} versions" in (warning or "")] == alone
    assert (warning is None) == (not alone)
