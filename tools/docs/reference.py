"""The parts of the reference that are generated from the code."""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from typer.main import get_command

import fasttext_app
from fasttext_app import compat, config, sklearn
from fasttext_app.cli import app, groups
from fasttext_app.cli.help import command_page
from fasttext_app.evaluation.drift import DriftEvaluation
from fasttext_app.evaluation.metrics import ValueEvaluation
from tools.docs import DOCS

MARKER = "<!-- The rest of this page is generated from the code by `python -m tools.docs`. -->"
_SETTING_GROUPS = {
    "Text to ids": config.Features,
    "Ids to weights": config.Bags,
    "Model and training": config.Training,
    "Running": config.Runtime,
}
_SETTING_FLAGS = groups.FEATURES | groups.TRAINING | groups.LIMITS
_SETTING_SECTIONS = "Model", "Features", "Running"  # Those of `--help`.
_FOR_DISPLAY = "headline", "overall", "summary", "curves", "leading_labels", "notes", "warnings"
_INTERNAL = {"Evaluation": (*_FOR_DISPLAY, "weakest")}
_ABSENT_BY_DEFAULT = ("tokenizer_model", "steps", "seconds")  # For others, `None` is "auto".


def regenerated(name: str) -> str:
    """The page, with everything after its marker made again."""
    written, found, _ = (DOCS / name).read_text("utf-8").partition(MARKER)
    if not found:
        raise ValueError(f"docs/{name} needs the line {MARKER}")
    return "\n\n".join([written + MARKER, *filter(None, GENERATORS[name]())]) + "\n"


def _table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """A bar would end its cell, even in code, so alternatives are written out."""
    first, *others = (
        "| " + " | ".join(cell.replace("|", " or ") for cell in row) + " |"
        for row in (header, *rows)
    )
    return "\n".join([first, "|---" * len(header) + "|", *others])


def _code(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def _commands() -> Iterator[str]:
    """A flag is described once: with the input flags, the settings, or the first command."""
    program = get_command(app)
    commands = program.commands  # type: ignore[attr-defined]
    train_flags = commands["train"].params
    reading = {each.opts[0] for each in train_flags if each.name in groups.WEIGHTED}
    settings = {each.opts[0] for each in train_flags if each.name in _SETTING_FLAGS}
    input_rows: dict[tuple[str, str], None] = {}
    described: dict[tuple[str, str], str] = {}  # Each row, and the command that shows it.
    for name, command in commands.items():
        page = command_page(command)
        rows = []
        elsewhere: dict[str, list[str]] = {}
        takes_input = False
        for title, section in page.sections.items():
            for row in section:
                flag = _flag_name(row[0])
                if title == "Input" and flag in reading:
                    input_rows[row] = None
                    takes_input = True
                elif flag in settings and title in _SETTING_SECTIONS:
                    elsewhere.setdefault("The [settings](settings.md)", []).append(flag)
                elif (first := described.setdefault(row, name)) != name:
                    elsewhere.setdefault(f"As for [`{first}`](#{first})", []).append(flag)
                elif flag != "--quiet":
                    rows.append(_flag_row(*row))
        yield from (f"## {name}", _with_flags_as_code(page.summary), _code("text", page.usage))
        yield page.details and _code("text", page.details)
        yield _table(("argument or flag", "meaning"), rows) if rows else ""
        yield _other_flags(elsewhere, takes_input)
        yield _code("sh", *page.examples)
    yield "## Input flags"
    yield (
        "[Data](data.md) explains them. Those about labels apply only to labelled input, and "
        "`--weight-column` only to `train` and `tune`. `score` has no `--input-format` or "
        "`--sheet`."
    )
    yield _table(("flag", "meaning"), (_flag_row(*row) for row in input_rows))


def _flag_name(term: str) -> str:
    """The long flag in a term such as `-k, --k N`, or an argument's whole term."""
    found = re.search(r"--[a-z-]+", term)
    return found[0] if found else term


def _other_flags(elsewhere: dict[str, list[str]], takes_input: bool) -> str:
    lines = []
    for place, flags in elsewhere.items():
        if shown := ", ".join(f"`{flag}`" for flag in flags if flag != "--quiet"):
            lines.append(f"- {place}: {shown}.")
    if takes_input:
        lines.append("- The [input flags](#input-flags).")
    return "\n".join(lines)


def _flag_row(term: str, text: str) -> tuple[str, str]:
    return f"`{term}`", _with_flags_as_code(text)


def _with_flags_as_code(text: str) -> str:
    """Code that the text marks itself is matched first, and so stays as it is."""
    pattern = r"`([^`]+)`|(?<!\S)(--[a-z][a-z-]*|\\(?=\.))"
    return re.sub(pattern, r"`\1\2`", text)


def _settings() -> Iterator[str]:
    for title, group in _SETTING_GROUPS.items():
        meanings = _field_docstrings(group)
        names = [each.name for each in dataclasses.fields(group)]
        rows = []
        for name in [*names, "tokenizer_model"] if group is config.Features else names:
            setting = config.SETTINGS[name]
            if not (meaning := meanings.get(name, setting.help)):
                raise ValueError(f"The field {name} in config.py needs a docstring.")
            values = ", ".join(f"`{config.show(each)}`" for each in setting.choices)
            rule = re.sub(r"^a (whole )?number from ", "", setting.rule)
            rule = re.sub(r" to \d+(,\d{3}){3,}$| to 1e\+\d+$", " or more", rule)
            shown = f"`{name}`" + (" (flag)" if name in _SETTING_FLAGS else "")
            rows.append((shown, _default(name), values or rule, meaning))
        yield from (f"## {title}", inspect.getdoc(group) or "")
        yield _table(("name", "default", "values", "meaning"), rows)


def _default(name: str) -> str:
    default = config.SETTINGS[name].default
    if default is None:
        return "none" if name in _ABSENT_BY_DEFAULT else "auto"
    return f"{default:,}" if type(default) is int else f"`{config.show(default)}`"


def _definition(kind: type) -> ast.ClassDef:
    node = ast.parse(inspect.getsource(kind)).body[0]
    assert isinstance(node, ast.ClassDef)
    return node


def _field_docstrings(kind: type) -> dict[str, str]:
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in pairwise(_definition(kind).body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _python() -> Iterator[str]:
    first = [
        "train",
        "load",
        "tune",
        "check",
        "prepare",
        "score",
        "serve",
        "Model",
        "Prediction",
        "Evaluation",
        "Explanation",
        "DataCheck",
        "Compression",
    ]
    public = [getattr(fasttext_app, name) for name in dict.fromkeys(first + fasttext_app.__all__)]
    at = public.index(fasttext_app.Evaluation) + 1
    public[at:at] = [ValueEvaluation, DriftEvaluation]
    results = [ValueEvaluation, DriftEvaluation, fasttext_app.Explanation, fasttext_app.DataCheck]
    estimators = [getattr(sklearn, name) for name in sklearn.__all__]
    for each in [*public, *estimators]:
        yield f"## {each.__name__}"
        if each in estimators or each is fasttext_app.Ragged or inspect.isfunction(each):
            home = sklearn if each in estimators else fasttext_app
            yield _signature(f"{home.__name__}.{each.__name__}", each)
        yield from _docstring(each)
        if dataclasses.is_dataclass(each):
            yield from (_fields(each), _parts(each))
        if inspect.isclass(each) and each not in results:
            yield from _members(each)
    yield from _compat()


def _compat() -> Iterator[str]:
    """Only the names, since fastText's own documentation describes them."""
    model_class = compat.FastText._FastText
    functions = [name for name in compat.__all__ if name not in ("FastText", "train_unsupervised")]
    members = [name for name in vars(model_class) if not name.startswith("_")]
    yield "## fasttext_app.compat"
    yield "[fastText's interface](guides/from-fasttext.md). The module has " + _names(functions)
    yield "A model has " + _names(members)
    yield (
        "It also supports `word in model` and `model[word]`. Its `f` has only `f.predict`, "
        "`f.multilinePredict` and `f.getArgs`. `load_model` opens our models too, and `save_model` "
        "writes our format if the name ends with `.safetensors`."
    )


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) + "."


def _members(kind: Any) -> Iterator[str]:
    """Those of `Model` have a section each. The others are listed by their first paragraph."""
    rows = []
    for name, member in vars(kind).items():
        if name.startswith("_") or name in _INTERNAL.get(kind.__name__, ()):
            continue
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if not (inspect.isfunction(function) and function.__doc__):
            continue
        if function.__module__ != kind.__module__:  # Added by a base class.
            continue
        is_property = isinstance(member, property)
        if kind is fasttext_app.Model:
            yield f"### Model.{name}"
            yield "" if is_property else _signature(f"model.{name}", function)
            yield from _docstring(function)
        else:
            call = name if is_property else f"{name}({_parameters(function)})"
            rows.append((f"`{call}`", " ".join(next(_docstring(function)).split())))
    yield _table(("member", "meaning"), rows) if rows else ""


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name not in ("self", "cls")]
    return str(inspect.Signature(bare))[1:-1].replace("'", '"')


def _signature(name: str, function: Any) -> str:
    call = f"{name}({_parameters(function)})"
    return _code("py", textwrap.fill(call, 90, subsequent_indent="    "))


def _docstring(owner: Any) -> Iterator[str]:
    """Its paragraphs, with a table for `Args` and `Attributes`, and without its example."""
    text = re.sub(r"`docs/([\w/-]+\.md)`", _link, inspect.getdoc(owner) or "")
    for paragraph in text.split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading in ("Args", "Attributes"):
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
            rows = ((re.sub(r"\w+", r"`\g<0>`", names), meaning) for names, meaning in pairs)
            yield _table(("argument" if heading == "Args" else "attribute", "meaning"), rows)
        elif heading == "Returns":
            yield "**Returns.** " + textwrap.dedent(body)
        elif heading != "Example":
            yield paragraph


def _link(match: re.Match[str]) -> str:
    title = (DOCS / match[1]).read_text("utf-8").partition("\n")[0].removeprefix("# ")
    return f"[{title}]({match[1]})"


def _fields(kind: Any) -> str:
    """Each with its type, and the comment on its line or above it."""
    lines, shown = inspect.getsource(kind).splitlines(), []
    for node in _definition(kind).body:
        if isinstance(node, ast.AnnAssign):
            above = lines[node.lineno - 2].strip()
            if above.startswith("# "):
                shown.append(above)
            comment = "".join(lines[node.lineno - 1].partition("  # ")[1:])
            annotation = ast.unparse(node.annotation).replace("'", "")
            shown.append(f"{ast.unparse(node.target)}: {annotation}{comment}")
    return _code("py", *shown)


def _parts(kind: Any) -> str:
    """The fields of the other data classes that its own fields hold."""
    types, known = (
        " ".join(str(it.type) for it in dataclasses.fields(kind)),
        vars(inspect.getmodule(kind)),
    )
    rows = [
        (f"`{name}`", ", ".join(f"`{it.name}`" for it in dataclasses.fields(known[name])))
        for name in dict.fromkeys(re.findall(r"\w+", types))
        if dataclasses.is_dataclass(known.get(name)) and known[name] is not kind
    ]
    return _table(("part", "fields"), rows) if rows else ""


GENERATORS: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": _commands,
    "settings.md": _settings,
    "python.md": _python,
}
