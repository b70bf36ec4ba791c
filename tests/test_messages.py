"""Messages name keywords in Python and flags in a command, and all that they name exists."""

import ast
import inspect
import re
import shutil
import subprocess

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import Model, UserError
from fasttext_app.cli import app
from fasttext_app.config import NAMES
from fasttext_app.errors import naming_flags, option
from fasttext_app.io.options import OPTIONS
from tests.helpers import ROOT, TEST, TRAIN

PACKAGE = ROOT / "fasttext_app"
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}
# The report tells its readers what to type, and old checkpoints have flags as keys.
MAY_NAME_FLAGS = ("cli/", "compat/", "evaluation/report/", "training/checkpoint/migrations.py")
AWKWARD = ["--loss ova", "`dim`", "it's", 'a "b"', "a\\b", "a\tb\n", "$HOME", "\x1b[0m", "é", ""]


def named_options():
    for tree in SOURCES.values():
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "option":
                yield from (it.value for it in call.args if isinstance(it, ast.Constant))
                yield from (it.arg for it in call.keywords if it.arg)


def test_the_library_spells_no_flag_itself():
    found = []
    for name, tree in SOURCES.items():
        nodes = [] if name.startswith((*MAY_NAME_FLAGS, "errors.py")) else list(ast.walk(tree))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [it.value for it in nodes if isinstance(it, ast.Constant) and it not in docstrings]
        flags = re.findall(r"(?<![-\w])--[a-z][a-z-]*", " ".join(map(str, texts)))
        found += [f"{name}: {flag}" for flag in flags if flag != "--nproc-per-node"]
    assert not found, "Use errors.option, which gives a keyword in Python."


def test_every_option_that_a_message_names_is_a_keyword_and_a_flag():
    public = [getattr(fasttext_app, name) for name in fasttext_app.__all__]
    functions = filter(inspect.isfunction, [*public, *vars(Model).values()])
    keywords = {name for each in functions for name in inspect.signature(each).parameters}
    commands = get_command(app).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    named = set(named_options())
    assert {"label_column", "calibrate"} < named
    assert named <= {*keywords, *NAMES, *OPTIONS}
    with naming_flags():
        assert set(map(option, named)) - flags == {"INPUT"}


def test_options_are_spelled_for_whoever_asked():
    values = {"label_column": ["a b", 2], "calibrate": False, "no_header": True, "labels_file": "x"}
    assert option(**values) == (
        'label_column=["a b", 2], calibrate=False, no_header=True, labels_file="x"'
    )
    with naming_flags():
        assert option(**values) == (
            "--label-column 'a b' --label-column 2 --no-calibrate --no-header --labels x"
        )
    assert option("text_column") == "`text_column`"


@pytest.mark.parametrize("value", AWKWARD)
def test_a_value_can_be_pasted(value):
    assert ast.literal_eval(option(label=value).removeprefix("label=")) == value
    with naming_flags():
        typed = option(label=value)
    assert typed.isprintable()
    if bash := shutil.which("bash"):
        echoed = subprocess.check_output([bash, "-c", f"printf '%s|' {typed}"])
        assert echoed.decode() == f"--label|{value}|"


def test_names_in_the_users_data_are_left_alone(tmp_path):
    path = tmp_path / "--text-column `dim`.csv"
    path.write_text("text,--loss ova\n" + "late parcel,a\ncharged twice,b\n" * 2)
    with pytest.raises(UserError) as in_python:
        fasttext_app.train(path)
    assert str(path) in str(in_python.value)
    assert 'Pass label_column="--loss ova" to read' in str(in_python.value)
    in_command = CliRunner().invoke(app, ["train", str(path), "--out", str(tmp_path / "m")])
    assert str(path) in str(in_command.exception)
    assert "Pass --label-column '--loss ova' to read" in str(in_command.exception)


def test_python_is_told_how_to_keep_splits_apart(tmp_path):
    for name, source in {"train.txt": TRAIN, "dev.txt": TEST, "test.txt": TEST}.items():
        shutil.copy(source, tmp_path / name)
    with pytest.raises(UserError, match="held-out data") as refusal:
        fasttext_app.train(tmp_path)
    training, evaluating = (line.strip() for line in str(refusal.value).splitlines()[1:-1])
    names = {"fasttext_app": fasttext_app}
    exec(training, names)
    assert eval(evaluating, names).examples == 64


@pytest.mark.parametrize(
    "name, offered", [("hazard-category", "hazard-category"), ("hazard", "year")]
)
def test_the_offered_label_column_has_a_labels_name_or_else_comes_first(tmp_path, name, offered):
    path = tmp_path / "recalls.csv"
    path.write_text(f"year,text,{name}\n" + "1994,nuts,allergens\n1995,glass,objects\n" * 2)
    with pytest.raises(UserError, match=f'Pass label_column="{offered}" to read'):
        fasttext_app.train(path)
