import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import httpx
import pytest

from defectflow.errors import InputError, ServiceError
from defectflow.project import Project
from defectflow.results.models import VersionFacts
from defectflow.stores import backup, versioning
from defectflow.stores.ingesting import ingest
from defectflow.stores.objects import for_each
from defectflow.stores.published import Published
from defectflow.stores.registry import Registry
from defectflow.stores.tracking import Run
from tests.making import contents, write
from tests.stores.versions import decided

pytestmark = pytest.mark.stack


def test_no_server_answers_without_its_password(stack):
    paths = {
        "s3": "/defectflow",
        "mlflow": "/api/2.0/mlflow/registered-models/search",
        "prefect": "/api/admin/settings",
    }
    assert [httpx.get(stack.url(name) + path).status_code for name, path in paths.items()] == [403, 401, 401]


def test_a_lost_or_damaged_object_is_named_and_a_push_mends_it(member, s3, tmp_path):
    version = versioning.add_version(member)
    assert backup.push(member, version) == backup.verify(member, version) == {}
    stored = s3.list_objects_v2(Bucket="defectflow", Prefix=member.params.model.name)["Contents"]
    lost, damaged, *_ = (entry for entry in stored if not entry["Key"].endswith(".dir") and entry["Size"] > 1000)
    s3.delete_object(Bucket="defectflow", Key=lost["Key"])
    s3.put_object(Bucket="defectflow", Key=damaged["Key"], Body=b"x" * damaged["Size"])
    faults = backup.verify(member, version)
    assert sorted(faults.values()) == ["damaged", "missing"] and all((member.data / name).exists() for name in faults)
    assert backup.push(member, version) == faults and backup.verify(member, version) == {}
    shutil.rmtree(member.root / ".dvc/cache")
    versioning.restore(member, version, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(member.data)


def test_only_what_changed_is_fetched_and_nothing_is_lost(member, s3):
    prefix = f"{member.params.model.name}/new"
    url, own = f"s3://defectflow/{prefix}", contents(member.data)

    def put(name, body=b"first"):
        s3.put_object(Bucket="defectflow", Key=f"{prefix}/{name}", Body=body)

    with pytest.raises(InputError, match="holds no files"):
        ingest(member, url)
    for_each(put, [".DS_Store", *(f"产线 1/{number}.txt" for number in range(1005))])  # over one page
    s3.put_object(Bucket="defectflow", Key=f"{prefix}-other/x.txt", Body=b"")
    assert [ingest(member, url) for _ in range(2)] == [(1005, []), (0, [])]

    write(member.data / "产线 1/0.txt", "edited here")
    s3.delete_object(Bucket="defectflow", Key=f"{prefix}/产线 1/2.txt")
    for number in (0, 1):
        put(f"产线 1/{number}.txt", b"later")
    count, (saved,) = ingest(member, url)
    assert (count, saved.read_text()) == (2, "edited here")
    now = contents(member.data)
    assert [now[f"产线 1/{number}.txt"] for number in range(3)] == [b"later", b"later", b"first"]
    assert len(now) == len(own) + 1005 and own.items() <= now.items()


def test_a_manifest_cannot_write_outside_the_model(member, s3, tmp_path):
    manifest = {"format": 1, "name": "x", "version": 1, "files": {"../../evil": ""}}
    s3.put_object(Bucket="defectflow", Key=f"{member.params.model.name}/versions/1.json", Body=json.dumps(manifest))
    with pytest.raises(ServiceError, match="outside the model"):
        Published(f"s3://defectflow/{member.params.model.name}").fetch(1, tmp_path / "model")


def promote(folder, champion, barrier):
    project = Project.open(folder)
    registry, run = Registry(project), Run.start(project, "race", {})
    barrier.wait()
    try:
        return registry.register(run.id, decided("promoted"), champion, VersionFacts()).version
    except ServiceError as error:
        assert "The champion changed" in str(error)
        return None


@pytest.mark.parametrize("rounds", [3, pytest.param(25, marks=pytest.mark.slow)])
def test_two_folders_never_both_win_against_one_champion(member, tmp_path, rounds):
    folders, registry = [member.root, shutil.copytree(member.root, tmp_path / "b")], Registry(member)
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        barrier = manager.Barrier(2, timeout=60)
        for _ in range(rounds):
            (winner,) = filter(None, pool.map(promote, folders, [registry.champion()] * 2, [barrier] * 2))
            assert registry.champion() == winner
    assert [event.previous for event in registry.history()] == [None, *range(1, rounds)]
