"""Finding a page's examples, and running them in order in one folder.

| fence | what is run |
|---|---|
| `sh` | Each line. |
| `console` | Each line that starts with `$ `. The lines after it are its output. |
| `python` | The block. A `text` block straight after it is its output. |

Output that ends with the line `...` is cut to its present length. Installs and downloads are never
run: `inputs.py` supplies the files. A comment on the line before a fence can say `not run: REASON`,
or `not tested: REASON` for a block that only `outputs.py` runs.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.docs import ROOT
from tools.docs.reference import MARKER

_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>not run|not tested): [^\n]+ -->\n)?"
    r"```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.M | re.S,
)
_COMMAND = r"(?P<command>(?:.*\\\n)*.+)\n"
_STEP = {
    "sh": re.compile(f"^{_COMMAND}", re.M),
    "console": re.compile(rf"^\$ {_COMMAND}(?P<output>(?:(?!\$ ).*\n)*)", re.M),
}
_OUTSIDE = re.compile(r"pip install|https://")
_ADDRESS = "http://127.0.0.1:8000"


@dataclass(frozen=True)
class Snippet:
    code: str
    is_python: bool
    mark: str | None
    output: slice | None  # Where in the page its output stands.


def snippets_of(page: str) -> Iterator[Snippet]:
    for block in _BLOCK.finditer(page.partition(MARKER)[0]):
        if block["language"] == "python":
            yield Snippet(block["code"], True, block["mark"], _output(block))
        elif step := _STEP.get(block["language"]):
            for found in step.finditer(page, *block.span("code")):
                mark = "not run" if _OUTSIDE.search(found["command"]) else block["mark"]
                yield Snippet(found["command"], False, mark, _output(found))


def _output(match: re.Match[str]) -> slice | None:
    return None if match.groupdict().get("output") is None else slice(*match.span("output"))


def run_page(page: str, folder: Path, everything: bool = False) -> str:
    """The page with the output that its examples give now. One that fails raises an error."""
    parts, at = [], 0
    with contextlib.chdir(folder), contextlib.ExitStack() as servers:
        session = _Session(servers)
        for snippet in snippets_of(page):
            if snippet.mark == "not run" or (snippet.mark and not everything):
                continue
            output = (session.python if snippet.is_python else session.shell)(snippet.code)
            if place := snippet.output:
                parts += [page[at : place.start], _cut_like(page[place], output)]
                at = place.stop
    return "".join(parts) + page[at:]


def _cut_like(old: str, new: str) -> str:
    shown, lines = old.splitlines(), new.splitlines()
    if shown[-1:] == ["..."] and len(lines) >= len(shown):
        lines = [*lines[: len(shown) - 1], "..."]
    return "".join(f"{line.rstrip()}\n" for line in lines)


class _Session:
    """Python blocks share their names. A server takes a free port, and lasts for the page."""

    def __init__(self, servers: contextlib.ExitStack) -> None:
        self._servers, self._address = servers, ""
        self._names: dict[str, Any] = {}
        self._environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "TQDM_DISABLE": "1",
        }

    def python(self, code: str) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, self._names)
        return printed.getvalue()

    def shell(self, command: str) -> str:
        if command.startswith("fasttext-app serve"):
            return self._serve(command)
        if _ADDRESS in command and not self._address:
            raise RuntimeError(f"No server was started before: {command}")
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.replace(_ADDRESS, self._address)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=self._environment,
        )
        if result.returncode:
            raise RuntimeError(f"This example failed: {command}\n{result.stdout}")
        # Only a first run compiles, and a progress line has times.
        return re.sub(r"(?m)^(Compiling |\d+% \S+ \[).*\n", "", result.stdout)

    def _serve(self, command: str) -> str:
        words = [*shlex.split(command), "--port", "0"]
        server = subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=self._environment)
        self._servers.enter_context(server)
        self._servers.callback(server.terminate)
        assert server.stdout
        if not (line := server.stdout.readline()):
            raise RuntimeError(f"This example failed: {command}")
        self._address = line.split()[-1].rstrip("/")
        return line.replace(self._address, _ADDRESS)
