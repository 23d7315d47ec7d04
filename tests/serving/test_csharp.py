"""The client in examples/csharp, built and run against a real server."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from defectflow.recording.reader import Record
from tests.cli.commands import execute
from tests.making import write
from tests.runtime.small_model import BRIGHT, DARK
from tests.serving.running import CLASS, TOKEN, served

EXAMPLE = Path(__file__).parents[2] / "examples/csharp"
pytestmark = pytest.mark.slow


@pytest.fixture(params=["mcs", "dotnet"])
def program(request, tmp_path):
    """The command that runs the example. Mono stands for .NET Framework."""
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param} on the PATH")
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    if request.param == "mcs":
        references = "-r:System.Net.Http,System.Runtime.Serialization"
        execute(["mcs", "-warnaserror", references, "-out:inspect.exe", *source.glob("*.cs")], source)
        return ["mono", source / "inspect.exe"]
    write(source / "nuget.config", "<configuration><packageSources><clear/></packageSources></configuration>")
    offline = {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1"}
    build = ["dotnet", "build", "-warnaserror", "--disable-build-servers", "-p:UseAppHost=false", "-o", "out"]
    execute(build, source, env=os.environ | offline)
    return ["dotnet", source / "out/inspect.dll"]


def test_it_passes_only_what_is_ok(program, tmp_path):
    photos = {"SN1.png": DARK, "产线 #2&+.png": BRIGHT, "SN3.png": DARK[:50]}
    for name, image in photos.items():
        write(tmp_path / name, image)

    def sort(*files, token=TOKEN, code=1):
        variables = os.environ | {"DEFECTFLOW_TOKEN": token, "LC_ALL": "de_DE.UTF-8"}
        done = execute([*program, server.address, "Cam 1", *files], tmp_path, code, env=variables)
        return [line.split("\t") for line in done.out.splitlines()]

    with served(tmp_path, "--record", "record", token=TOKEN) as server:
        good, dented, cut = sort(*photos)
        assert good == ["SN1", "pass", "OK", ""]
        assert dented == ["产线 #2&+", "eject", "NG", f"{CLASS} 0.98 at 0,0"]
        assert cut[1:3] == ["eject", "ERROR"] and "damaged" in cut[3]
        assert sort("SN1.png", code=0) == [good]

        (refused,) = sort("SN1.png", token="b" * 20)
        server.process.terminate()
        server.process.wait(30)
        (unanswered,) = sort("SN1.png")
    with served(tmp_path) as server:
        server.process.send_signal(signal.SIGSTOP)
        (late,) = sort("SN1.png")
    assert refused[1:3] == unanswered[1:3] == late[1:3] == ["eject", "ERROR"]
    assert "401" in refused[3] and "no answer:" in unanswered[3] and "within 5 s" in late[3]

    with Record(tmp_path / "record") as record:
        rows = [(row.file, row.part_id, row.station) for row in record.parts()]
    assert rows == [(name, Path(name).stem, "Cam 1") for name in [*photos, "SN1.png"]]
