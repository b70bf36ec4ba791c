"""The flags and warnings that the commands share."""

import re
import tomllib

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import UserError
from fasttext_app.cli import app
from tests.helpers import ROOT, TRAIN, succeeds

COMMANDS = get_command(app).commands


def parse(name, *words):
    """Parse a command's words, with "1" for each required value that they lack."""
    command, words = COMMANDS[name], list(words)
    for each in command.params:
        if each.required and each.opts[0] not in words:
            words += ["1"] if each.param_type_name == "argument" else [each.opts[0], "1"]
    return command.make_context(name, words).params


def test_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"fasttext-app {project['version']}\n")


@pytest.mark.parametrize("words", [("train", "--quiet"), ("-q", "train")])
def test_quiet_hides_progress_and_notices(words, tmp_path):
    assert succeeds(*words, TRAIN, "--out", tmp_path / "m", "--dim", 16).stderr == ""
    assert fasttext_app.load(tmp_path / "m").info()["settings"]["dim"] == 16


@pytest.mark.parametrize("name", COMMANDS)
def test_a_flag_that_takes_one_value_refuses_two_different_ones(name):
    flags = {each.name: each for each in COMMANDS[name].params if each.param_type_name == "option"}
    assert flags.pop("quiet").opts == ["--quiet", "-q"]
    for flag in flags.values():
        first, last = flag.opts[0], flag.opts[-1]
        if flag.secondary_opts:
            with pytest.raises(Exception, match=f"{first} contradicts"):
                parse(name, first, *flag.secondary_opts)
        elif flag.is_flag:
            assert parse(name, first, last)[flag.name] is True
        elif flag.multiple:
            assert len(parse(name, first, "1", f"{first}=2", last, "3")[flag.name]) == 3
        else:
            assert parse(name, f"{first}=1", f"{first}=1") == parse(name, f"{first}=1")
            with pytest.raises(Exception, match=f"{first} takes one value"):
                parse(name, first, "1", f"{first}=2", last, "1")


def test_validation_data_is_repeatable_but_a_share_is_not(tmp_path, monkeypatch):
    given = []

    def train(data, valid, **others):
        given.append(valid)
        raise UserError

    monkeypatch.setattr("fasttext_app.api.jobs.train", train)

    def with_valid(*values):
        flags = [f"--valid={value}" for value in values]
        return CliRunner().invoke(app, ["train", "a", "--out", str(tmp_path / "m"), *flags])

    for values in ([], ["b", "c", "b"], ["0.1", "10%"]):
        with_valid(*values)
    assert given == [None, ["b", "c"], 0.1]
    for values in (["0.1", "0.2"], ["b", "0.1"]):
        assert "one share, or only inputs" in with_valid(*values).stderr


def test_check_looks_for_the_texts_of_every_test_file(tmp_path):
    lines = TRAIN.read_text("utf-8").splitlines()
    for name, chosen in (("a", lines[:2]), ("b", lines[2:5])):
        (tmp_path / name).write_text("\n".join(chosen), "utf-8")

    def found(*names):
        flags = [f"--test={tmp_path / name}" for name in names]
        return CliRunner().invoke(app, ["check", str(TRAIN), "--threads=1", *flags]).stdout

    assert re.search(r"\ba:2 .*\bb:3 ", found("a", "b"), re.DOTALL)


def test_a_value_that_looks_like_a_flag_is_no_repeat():
    assert parse("predict", "--text", "--k", "--text", "--k", "--k", "2")["k"] == 2


def test_info_keeps_a_label_whole_and_literal(tmp_path):
    labels = ["[/bold]", ":smile:", "\x1b[2J", "long label " * 20 + "end"]
    fasttext_app.train(list("abcd"), labels).save(tmp_path / "m")
    lines = CliRunner().invoke(app, ["info", str(tmp_path / "m")]).stdout.splitlines()
    rows = dict(re.fullmatch(r"(.+?)  +(.*\S)", line).groups() for line in lines)
    shown = rows["labels"].removeprefix("4: ").split(", ")
    assert sorted(shown) == sorted(label.replace("\x1b", r"\x1b") for label in labels)
    assert (
        len({len(line) - len(value) for line, value in zip(lines, rows.values(), strict=True)}) == 1
    )
