"""docs/tutorial.md, followed block by block as a reader would.

An `sh` block is typed, a `yaml` block goes into params.yaml, and a `text` block is what the last `sh` block printed.
"""

import os
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.cli.commands import background, execute, free_port, wait_until

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WELDS, LOOP = (DOCS / "tutorial.md").read_text().split("\n## When the line moves\n")
FIGURE = re.compile(r"\[[\d, ]+\]|\d+\.\d+")
"""A box or a measured figure. Its digits may differ between machines."""


class Reader:
    """Someone with two terminals."""

    def __init__(self, folder, second_terminal):
        self.folder = folder
        self.second_terminal = second_terminal
        self.log = folder / "terminal.log"
        self.port = str(free_port())
        self.pulled = None
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        }

    def type(self, line):
        """Run one line, expect the exit code that its comment names, and return what it printed."""
        line = line.replace("8000", self.port)
        if line.startswith("cd "):
            self.folder /= line.removeprefix("cd ")
            return ""
        if line.startswith("defectflow serve"):
            self.second_terminal.enter_context(
                background(shlex.split(line), self.folder, self.log, env=self.environment)
            )
            return ""
        if "http://127.0.0.1" in line:
            wait_until(lambda: self.served_version() == self.pulled, seconds=60)

        code = re.search(r"# exits with (\d)", line)
        done = execute(["bash", "-c", line], self.folder, int(code[1]) if code else 0, env=self.environment)
        if pulled := re.search(r"Pulled version (\d+)", done.out):
            self.pulled = int(pulled[1])
        with self.log.open("a") as log:
            print(f"$ {line}\n{done.err}{done.out}", file=log)
        return f"{done.err}\n{done.out}\n"

    def served_version(self):
        try:
            return httpx.get(f"http://127.0.0.1:{self.port}/health").json()["version"]
        except httpx.TransportError:
            return None

    def set(self, text):
        path = self.folder / "params.yaml"
        params = yaml.safe_load(path.read_text())
        for section, settings in yaml.safe_load(text).items():
            params[section] = (params[section] or {}) | settings
        path.write_text(yaml.safe_dump(params))


def not_printed(quoted, printed):
    """Return the quoted lines that were not printed, in that order. `…` stands for anything."""

    def plain(line):
        return " ".join(FIGURE.sub("#", line).split())

    remaining = [plain(line) for line in printed.splitlines()]
    missing = []
    for line in quoted.splitlines():
        if line in ("", "…"):
            continue
        pattern = ".*".join(re.escape(piece.strip()) for piece in plain(line).split("…"))
        found = [number for number, each in enumerate(remaining) if re.fullmatch(pattern, each)]
        if found:
            remaining = remaining[found[0] + 1 :]
        else:
            missing.append(line)
    return missing


def follow(chapters, folder):
    """Follow some of the tutorial, which must print what it says. Returns how each champion became one."""
    missing = []
    printed = ""
    with ExitStack() as second_terminal:
        reader = Reader(folder, second_terminal)
        for kind, text in BLOCK.findall(chapters):
            if kind == "sh":
                printed = "".join(reader.type(line) for line in text.splitlines())
            elif kind == "yaml":
                reader.set(text)
            else:
                missing += not_printed(text, printed)
    assert missing == [], f"{reader.log} has all that was printed"
    return execute([sys.executable, "-m", "defectflow", "models", "--json"], reader.folder).json["history"]


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_says(datasets, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl on the PATH")
    for folder in ("JPEGImages", "Annotations"):
        copy = tmp_path / "weld-seams" / folder
        shutil.copytree(datasets / "weld-seams" / folder, copy, copy_function=shutil.copyfile)
        copy.chmod(0o755)  # the original may be read-only

    history = follow(WELDS, tmp_path)
    story = [(event["action"], event["version"]) for event in history]
    assert story == [("approved", 1), ("promoted", 2), ("approved", 3), ("rollback", 2)]


@pytest.mark.slow
def test_the_loop_goes_from_drift_to_a_new_champion_on_the_line(tmp_path):
    shutil.copy(DOCS.parent / "examples/simulated_line.py", tmp_path)
    first, second = follow(LOOP, tmp_path)
    assert [(event["action"], event["version"]) for event in (first, second)] == [("promoted", 1), ("promoted", 2)]
    assert "parts of the line" in second["reason"], "the shadow test promoted it, and not the gate"


@pytest.mark.parametrize("page", ["tutorial.md", "rejections.md"])
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (DOCS / page).read_text())
    assert links
    for file, anchor in links:
        target = DOCS / (file or page)
        assert target.is_file()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
