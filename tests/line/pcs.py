"""Line PCs: new environments with the small install, on this system and on Windows' Python under Wine."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.cli.commands import background, execute, wait_until

ROOT = Path(__file__).parents[2]
CONSTRAINTS = ["--constraint", ROOT / "constraints.txt"]
WINDOWS_PYTHON = Path(sys.prefix, "windows/python")
FOR_WINDOWS = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
_RUNTIME_LIBRARIES = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1"


@dataclass
class LinePC:
    """A folder with a virtual environment in it, in which commands are run."""

    folder: Path
    scripts: Path
    variables: dict[str, str]
    is_windows: bool = False

    def command(self, program, *arguments):
        start = ["wine", self.scripts / f"{program}.exe"] if self.is_windows else [self.scripts / program]
        return [*start, *arguments]

    def run(self, program, *arguments, code=0):
        return execute(self.command(program, *arguments), self.folder, code, env=self.variables, errors="replace")

    def defectflow(self, *arguments, code=0):
        return self.run("defectflow", *arguments, code=code)

    @contextmanager
    def running(self, *arguments, until):
        """Keep a command running. Yields its log, once that has the text `until`."""
        log = self.folder / f"{arguments[0]}.log"
        command = self.command("defectflow", *arguments)
        if self.is_windows:  # under Wine, Python can write to a pipe, but not to a file that it is handed
            command = ["sh", "-c", '"$@" 2>&1 | cat', "sh", *command]
        with background(command, self.folder, log, env=self.variables) as process:
            wait_until(lambda: until.encode() in log.read_bytes() or process.poll() is not None)
            assert process.poll() is None, log.read_text(errors="replace")
            yield log
            assert process.poll() is None and b"Traceback" not in log.read_bytes(), log.read_text(errors="replace")

    def megabytes(self):
        """The size of the environment's files, with bytecode and with pip itself."""
        return sum(path.lstat().st_size for path in self.scripts.parent.rglob("*") if not path.is_dir()) / 1e6


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def linux_pc(folder):
    """Make an empty environment."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    return LinePC(folder, folder / "venv/bin", _own_variables())


@contextmanager
def windows_pc(folder):
    """Make an empty environment of Windows' Python, in a new Wine prefix whose processes end with the block."""
    variables = _own_variables() | {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEPATH": f"Z:{WINDOWS_PYTHON};Z:{WINDOWS_PYTHON}/Library/bin",
        "WINEDLLOVERRIDES": f"mscoree=;mshtml=;{_RUNTIME_LIBRARIES}=n,b",  # Wine's own ucrtbase breaks NumPy
    }
    (folder / "wine").mkdir(parents=True)
    # Wine's own background programs would hold the pipes of the command that started them, so they start here.
    quiet = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], check=True, **quiet)
    try:
        subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quiet)
        execute(["wine", WINDOWS_PYTHON / "python.exe", "-m", "venv", "venv"], folder, env=variables)
        yield LinePC(folder, folder / "venv/Scripts", variables, is_windows=True)
    finally:
        subprocess.run(["wineserver", "--kill"], **quiet)


def _own_variables():
    """The test's variables, without those that would lead Python to the checkout."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
