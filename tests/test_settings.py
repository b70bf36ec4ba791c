"""The flags, the typed signatures and the manual agree with the descriptions in config.py."""

import inspect
import numbers
from dataclasses import fields
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
from typer.main import get_command

import fasttext_app
from fasttext_app import Model, load
from fasttext_app.api import keywords
from fasttext_app.cli import app, groups
from fasttext_app.config import SETTINGS, Features
from fasttext_app.io.options import OPTIONS
from fasttext_app.sklearn import FastTextClassifier

TYPED = get_type_hints(keywords.TuneKeywords) | get_type_hints(keywords.TrainKeywords)
COMMANDS = get_command(app).commands
CALLS = {  # What a command calls, if that is not the function of its name.
    "evaluate": [load, Model.evaluate],
    "explain": [load, Model.explain, Model.strongest_words],
    "info": [load],
    "predict": [load, Model.predict_file],
    "embed": [load, Model.embed_file],
    "compile": [fasttext_app.compile_kernels],
    "compress": [load, Model.compress],
    "export": [load, Model.export],
}


def choices_of(setting):
    return {choice for choice in setting.choices if isinstance(choice, str)}


def flags_of(command):
    return {each.name: each for each in COMMANDS[command].params}


def test_the_keywords_are_the_settings_and_the_reading_options():
    reading = set(OPTIONS) - {"keep"}
    assert set(TYPED) == set(SETTINGS) | reading
    assert set(groups.WEIGHTED) == reading
    assert set(get_type_hints(keywords.TextKeywords)) == set(groups.TEXTS)
    assert set(get_type_hints(keywords.ExampleKeywords)) == set(groups.EXAMPLES)
    assert {each.name for each in fields(Features)} < set(get_type_hints(keywords.PrepareKeywords))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_keyword_has_the_settings_type(name):
    setting, members = SETTINGS[name], get_args(TYPED[name])
    literals = {
        value for each in members if get_origin(each) is Literal for value in get_args(each)
    }
    classes = {get_origin(each) or each for each in members} - {Literal, type(None)}
    assert all(issubclass(each, setting.types) for each in classes)
    assert (float in classes) == (numbers.Real in setting.types)
    if str not in classes:
        assert literals - {"auto"} == choices_of(setting)
        assert setting.default is None or "auto" not in literals
        assert classes == (set() if choices_of(setting) else {setting.types[0]})


def test_the_estimator_has_the_types_of_train():
    hints = get_type_hints(FastTextClassifier.__init__)
    shared = set(hints) - {"valid", "config", "return"}
    named = inspect.signature(fasttext_app.train).parameters
    typed = {name: parameter.annotation for name, parameter in named.items()} | TYPED
    assert {name: hints[name] for name in shared} == {name: typed[name] for name in shared}


def keywords_of(function):
    """Each with its default. Those of `**settings` and `**reading` have none of their own."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind != parameter.VAR_KEYWORD:
            found[name] = parameter.default
            continue
        typed = get_type_hints(get_args(parameter.annotation)[0])
        assert not set(found) & set(typed)
        found |= dict.fromkeys(typed)
    return found


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"classic"}))
def test_python_takes_every_flag_of_a_command_with_the_same_default(name):
    calls = CALLS.get(name) or [getattr(fasttext_app, name)]
    defaults = {key: value for call in calls for key, value in keywords_of(call).items()}
    for flag, described in flags_of(name).items():
        if described.param_type_name == "argument" or flag in ("quiet", "as_json"):
            continue
        keyword = {("export", "out"): "path", ("explain", "field"): "text"}.get((name, flag), flag)
        assert keyword in defaults
        if not described.required and defaults[keyword] is not inspect.Parameter.empty:
            assert (described.default or None) == (defaults[keyword] or None), flag


def test_a_setting_with_a_help_text_is_a_flag():
    flags = flags_of("train")
    described = {name: setting for name, setting in SETTINGS.items() if setting.help}
    # --init names a model, --precision is that of the answers, and --calibrate is a switch.
    assert set(flags) & set(SETTINGS) == {*described, "init", "precision", "calibrate"}
    for name, setting in described.items():
        assert flags[name].help.startswith(setting.help)
    assert flags["buckets"].help.endswith(f" Default {SETTINGS['buckets'].default:,}.")
