"""The small install in new environments, from the office's publishing to the line's record."""

import json
import re
import shutil
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import boto3
import httpx
import pytest

from defectflow.data.sample import write_sample
from defectflow.project import Project
from tests.cli.commands import defectflow, execute, sets, wait_until
from tests.cli.conftest import first_run  # noqa: F401
from tests.line.pcs import CONSTRAINTS, FOR_WINDOWS, ROOT, WINDOWS_PYTHON, linux_pc, pip, windows_pc
from tests.stack.servers import Stack
from tests.stores.versions import promote

pytestmark = [pytest.mark.slow, pytest.mark.stack]
GIT_URL = f"git+{ROOT.as_uri()}#subdirectory=line"
BUCKET = "s3://defectflow/welds"
PHOTOS = "photos 产线"


@dataclass
class Office:
    """What a project has published: a trained champion, and a withdrawn version 2 that finds nothing."""

    folder: Path
    s3_variables: dict[str, str]
    records: dict[str, dict]
    """What the full install's `predict` says of each photo, by its name."""


@pytest.fixture(scope="module")
def office(first_run, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("office")
    project = shutil.copytree(first_run[0], folder / "project")
    (folder / PHOTOS).mkdir()
    write_sample(folder / "new", count=12, seed=1)
    for number, photo in enumerate(sorted(folder.glob("new/images/*.jpg"))):
        shutil.copyfile(photo, folder / PHOTOS / f"缺陷 {number}.jpg")
    with Stack() as stack, pytest.MonkeyPatch.context() as patch:
        stack.start("s3")
        variables = {name: value for name, value in stack.environment().items() if name.startswith("AWS_")}
        for name, value in variables.items():
            patch.setenv(name, value)
        stack.wait_for("s3")
        boto3.Session().client("s3").create_bucket(Bucket="defectflow")

        promote(Project.open(project))
        for place in ("../share", BUCKET):
            defectflow(project, "publish", *sets(f"model.publish={place}"))
        defectflow(project, "rollback", *sets("model.publish=../share"))
        defectflow(project, "publish", *sets(f"model.publish={BUCKET}"))
        defectflow(project, "pull", "../model")
        lines = defectflow(folder, "predict", "model", PHOTOS, "--json").lines
        assert {line["verdict"] for line in lines} == {"OK", "NG"}
        yield Office(folder, variables, {Path(line["file"]).name: line for line in lines})


def test_from_wheels_without_a_network(office, tmp_path):
    pip("wheel", *CONSTRAINTS, "--wheel-dir", tmp_path / "wheels", ROOT / "line")
    pc = linux_pc(tmp_path)
    pc.run("pip", "install", "--no-index", "--find-links", "wheels", "defectflow-line")
    work_a_shift(pc, office, office.folder / "share")
    assert pc.megabytes() < 450

    def seconds():
        start = time.perf_counter()
        pc.defectflow("predict", "model", f"{PHOTOS}/缺陷 0.jpg")
        return time.perf_counter() - start

    fastest = min(seconds() for _ in range(7))
    print(f"Linux: {pc.megabytes():.0f} MB. predict on one image: {fastest:.2f} s")


def test_from_a_git_url(office, tmp_path):
    pc = linux_pc(tmp_path)
    pc.run("pip", "install", *CONSTRAINTS, GIT_URL)
    work_a_shift(pc, office, office.folder / "share")
    assert pc.megabytes() < 450


def test_on_windows(office, tmp_path):
    assert WINDOWS_PYTHON.exists(), "Windows' Python is not installed. Run these tests with 'make test-slow'."
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path / "wheels", GIT_URL)
    pip("download", *CONSTRAINTS, *FOR_WINDOWS, "--dest", tmp_path / "wheels", *tmp_path.glob("wheels/*.whl"))
    with windows_pc(tmp_path) as pc:
        pc.run("pip", "install", "--no-compile", "--no-index", "--find-links", "wheels", "defectflow-line")
        server = tmp_path / "wine/dosdevices/unc/files"  # where Wine looks for \\files
        server.mkdir(parents=True)
        (server / "models").symlink_to(office.folder / "share")
        work_a_shift(pc, office, r"\\files\models")
        print(f"Windows: {pc.megabytes():.0f} MB")
        assert pc.megabytes() < 320


def test_the_wheel_is_the_same_from_an_sdist(tmp_path):
    pc = linux_pc(tmp_path)
    pc.run("pip", "install", "hatchling")
    execute(pc.command("hatchling", "build", "--directory", tmp_path / "direct"), ROOT / "line", env=pc.variables)
    with tarfile.open(next(tmp_path.glob("direct/*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    build = pc.command("hatchling", "build", "--target", "wheel", "--directory", tmp_path / "again")
    execute(build, next(tmp_path.glob("source/*")), env=pc.variables)
    assert next(tmp_path.glob("again/*.whl")).read_bytes() == next(tmp_path.glob("direct/*.whl")).read_bytes()


def test_both_distributions_in_one_environment(tmp_path):
    """Without their libraries, which decide nothing here."""
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, ROOT / "line")
    (full,) = tmp_path.glob("defectflow-*.whl")
    (small,) = tmp_path.glob("defectflow_line-*.whl")
    pc = linux_pc(tmp_path)
    pc.run("pip", "install", *CONSTRAINTS, "typer")
    for first, second in ((small, full), (full, small)):
        pc.run("pip", "install", "--no-deps", "--no-compile", first)
        assert ("This is the small install" in pc.defectflow("--help").out) == (first is small)
        pc.run("pip", "install", "--no-deps", "--no-compile", second)
        assert "--force" in pc.defectflow("run", "--help").out
        pc.run("pip", "uninstall", "--yes", "defectflow", "defectflow-line")
        assert not list(tmp_path.glob("venv/**/defectflow*/**/*.py"))


def work_a_shift(pc, office, share):
    """Use every command of the small install, with a model swap under the running ones."""
    pc.variables |= office.s3_variables
    photos = sorted(shutil.copytree(office.folder / PHOTOS, pc.folder / PHOTOS).iterdir())
    assert "needs the full install" in pc.defectflow("run", code=2).err
    pc.defectflow("pull", "model", "--from", share, "--version", 2)

    inbox = pc.folder / "inbox"
    inbox.mkdir()
    following = ["--poll", 0.2, "--record", "record", "--record-sample", 1]
    with (
        pc.running("serve", "model", "--port", 0, *following, until="http://") as serve_log,
        pc.running("watch", "model", "inbox", *following, until="Watching") as watch_log,
        httpx.Client(base_url=re.search(r"http://\S+", serve_log.read_text())[0], timeout=60) as client,
    ):
        assert client.post("/predict", content=photos[0].read_bytes()).json()["detections"] == []
        assert "Pulled version 1" in pc.defectflow("pull", "model", "--from", BUCKET).out
        wait_until(lambda: all("Now serving version 1" in log.read_text() for log in (serve_log, watch_log)))
        for photo in photos:
            assert_same(client.post("/predict", content=photo.read_bytes()).json(), office.records[photo.name])
            shutil.copyfile(photo, inbox / photo.name)
        for photo in photos:
            verdict = inbox / f"verdicts/{photo.name}.json"
            wait_until(verdict.exists)
            assert_same(json.loads(verdict.read_bytes()), office.records[photo.name])

        picture = f"/page/pictures/{client.get('/page/state').json()['last']['key']}"
        for path in ("/", "/page/page.js", "/metrics", "/openapi.json", picture):
            assert client.get(path).status_code == 200, path
        wait_until(lambda: len(pc.defectflow("record", "record", "--json").lines) == 1 + 2 * len(photos))

    predicted = pc.defectflow("predict", "model", PHOTOS, "--json", "--draw", "drawn").lines
    for photo, record in zip(photos, sorted(predicted, key=lambda line: line["file"]), strict=True):
        assert_same(record, office.records[photo.name])
    assert pc.defectflow("record", "record", photos[0].name, "--json").json["verdict"] == predicted[0]["verdict"]
    assert "Wrote 25 parts" in pc.defectflow("record", "record", "--export", "parts.xlsx").out
    assert pc.defectflow("monitor", "record", "--json").json["drift"] is False
    assert pc.defectflow("suggest", "model", PHOTOS, "to label", "--count", 3, "--json").json["picks"]


def assert_same(record, expected):
    """Hold a record to the office's. Another system's libraries may round differently."""
    assert record["verdict"] == expected["verdict"]
    for found, wanted in zip(record["detections"], expected["detections"], strict=True):
        assert found["class"] == wanted["class"]
        assert found["score"] == pytest.approx(wanted["score"], abs=0.01)
        assert found["box"] == pytest.approx(wanted["box"], abs=1)
