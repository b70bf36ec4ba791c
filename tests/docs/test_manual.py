"""The manual agrees with the code, its links hold, and its examples run."""

import re
import shlex
import sys

import pytest
from typer.main import get_command

from fasttext_app.cli import app
from tests.helpers import ROOT, SHARED, run, shared
from tools.docs import DOCS, pages
from tools.docs.inputs import WRITERS, Inputs
from tools.docs.reference import GENERATORS, regenerated
from tools.docs.snippets import run_page, snippets_of

COMMANDS = get_command(app).commands
TEXTS = {name: (ROOT / name).read_text("utf-8") for name in pages()}
WITH_EXAMPLES = [name for name in TEXTS if any(not it.mark for it in snippets_of(TEXTS[name]))]


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generated_page_is_current(name):
    assert TEXTS[f"docs/{name}"] == regenerated(name), "Run `python -m tools.docs`."


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_pages_examples_run(name, tmp_path):
    if name in WRITERS:
        shared("README.md")
    Inputs(SHARED, tmp_path, rows=1000).write_for(name)
    new = run_page(TEXTS[name], tmp_path)
    for before, now in zip(snippets_of(TEXTS[name]), snippets_of(new), strict=True):
        if before.output and not before.mark:
            assert bool(TEXTS[name][before.output]) == bool(new[now.output]), before.code


def test_the_commands_that_are_not_run_parse():
    snippets = [it for page in TEXTS.values() for it in snippets_of(page) if it.mark]
    commands = [it.code for it in snippets if it.code.startswith("fasttext-app ")]
    assert commands
    for command in commands:
        _, name, *words = shlex.split(command.replace("\\\n", " "))
        COMMANDS[name].make_context(name, words)


def test_every_flag_that_the_manual_names_exists():
    parameters = [each for command in COMMANDS.values() for each in command.params]
    known = {flag for each in parameters for flag in each.opts + each.secondary_opts}
    known |= {"--help", "--version", "--nnodes", "--chown"}  # The last two are others'.
    for name, page in TEXTS.items():
        if name != "docs/benchmarks.md":  # It has its own program.
            assert set(re.findall(r"`(--[a-z-]+)", page)) <= known, name


def test_every_module_that_the_architecture_names_exists():
    names = re.findall(r"`([\w/]+\.py)`", TEXTS["docs/architecture.md"])
    assert len(names) > 50
    assert [name for name in names if not (ROOT / "fasttext_app" / name).exists()] == []


def test_every_page_that_the_code_or_the_readme_names_exists():
    folders = "fasttext_app", "benchmarks", "tools", "slim"
    files = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    texts = [path.read_text("utf-8") for path in files if path.suffix in (".py", ".toml", ".md")]
    named = set(
        re.findall(r"(?<!tools/)\bdocs/([\w/-]+\.\w+)", "\n".join([*texts, *TEXTS.values()]))
    )
    assert "python.md" in named
    assert not [name for name in named if not (DOCS / name).is_file()]


def build_site(config, site):
    pytest.importorskip("mkdocs")
    return run("build", "-f", config, "-d", site, app=[sys.executable, "-m", "mkdocs"])


def test_the_site_builds_and_can_be_searched(tmp_path):
    result = build_site(ROOT / "mkdocs.yml", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "--empty-means-none" in (tmp_path / "search/search_index.json").read_text("utf-8")


def test_a_broken_anchor_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text("# Start\n\n[Link](index.md#nowhere)\n")
    (tmp_path / "mkdocs.yml").write_text(f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [index.md]\n")
    result = build_site(tmp_path / "mkdocs.yml", tmp_path / "site")
    assert result.returncode and "#nowhere" in result.stderr
