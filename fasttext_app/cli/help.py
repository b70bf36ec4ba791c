"""The `--help` pages. `docs/commands.md` is generated from the same `HelpPage`s."""

import inspect
import textwrap
from typing import Any, NamedTuple

from typer.core import TyperGroup

PROGRAM = "fasttext-app"
_SECTIONS = ("Input", "Teacher", "Language model", "Model", "Features", "Running", "Other options")
_MAX_TERM = 26  # A longer flag has its description on the next line.

Rows = list[tuple[str, str]]

# What each command's page shows first and last.
COMMON_FLAGS = {
    "train": "--out --text-column --label-column --valid --refit --report --loss --epochs --config",
    "tune": "--out --seconds --valid --text-column --label-column",
    "check": "--test --top --text-column --label-column --json",
    "prepare": "--out --like --config",
    "suggest": "--labelled --count --out --teacher --label-names",
    "label": "--out --label-names --teacher --port",
    "evaluate": "--report --against --by --k --threshold --precision --json",
    "explain": "--text --label --top --json",
    "info": "--json",
    "predict": "--text --k --threshold --precision --label --out --format --keep",
    "score": "--out --recipe --label --keep-above --keep-top --by --by-line --text-column",
    "serve": "--host --port",
    "embed": "--out",
    "compress": "--out --size --valid",
    "export": "--out",
    "compile": "--portable",
    "classic": "",
}

EXAMPLES = {
    "train": [
        "train tickets.csv --out model.safetensors",
        "train tickets.csv --label-column queue --valid 0.1 --out model.safetensors",
        "train ratings.csv --loss regression --out ratings.safetensors",
    ],
    "tune": ["tune tickets.csv --seconds 300 --out model.safetensors"],
    "check": ["check tickets.csv --test test.csv"],
    "prepare": [
        "prepare tickets.csv --out records/train",
        "prepare test.csv --like records/train --out records/test",
    ],
    "suggest": [
        "suggest pool.csv --count 100 --out first.csv",
        "suggest pool.csv --labelled first.csv --count 50 --out second.csv",
    ],
    "label": ["label pool.csv --out labels.csv --label-names names.txt"],
    "evaluate": [
        "evaluate model.safetensors test.csv --report report.html",
        "evaluate model.safetensors test.csv --against old.safetensors",
        "evaluate model.safetensors unlabelled.csv",
    ],
    "explain": [
        'explain model.safetensors --text "My parcel never arrived"',
        "explain model.safetensors --label delivery",
    ],
    "info": ["info model.safetensors"],
    "predict": [
        'predict model.safetensors --text "My parcel never arrived" --k 3',
        "predict model.safetensors new.csv --precision 0.95 --keep id --out labels.csv",
    ],
    "score": [
        "score quality.bin crawl/ --label hq --keep-top 10% --out filtered/",
        "score --recipe steps.toml crawl/ --out curated/",
    ],
    "serve": ["serve model.safetensors --port 8080"],
    "embed": ["embed model.safetensors texts.txt --out vectors.npy"],
    "compress": ["compress model.safetensors --size 1MB --valid valid.csv --out small.safetensors"],
    "export": [
        "export model.safetensors --out model.onnx",
        "export quality.bin --out quality.safetensors",
    ],
    "compile": ["compile --portable"],
    "classic": [
        "classic supervised -input train.txt -output model -epoch 25",
        "classic test model.bin test.txt",
    ],
}


class HelpPage(NamedTuple):
    usage: str
    summary: str
    details: str  # Shown as it is written.
    sections: dict[str, Rows]
    examples: list[str]


class Program(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(as_text(program_page(self), formatter.width))


def program_page(program: Any) -> HelpPage:
    sections: dict[str, Rows] = {}
    for name, command in program.commands.items():
        sections.setdefault(command.rich_help_panel, []).append((name, _description(command)[0]))
    sections["Options"] = [*map(_row, program.params), ("-h, --help", "Show a command's flags.")]
    examples = [f"{PROGRAM} {EXAMPLES[name][0]}" for name in ("train", "evaluate", "predict")]
    return HelpPage(f"{PROGRAM} COMMAND [OPTIONS]", *_description(program), sections, examples)


def command_page(command: Any) -> HelpPage:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = {each.opts[0]: each for each in command.params if each not in arguments}
    required = [_row(each)[0] for each in flags.values() if each.required]
    sections = {
        "Arguments": [_row(each) for each in arguments if each.help],
        "Common options": [_row(flags.pop(name)) for name in COMMON_FLAGS[command.name].split()],
    }
    for title in _SECTIONS:
        sections[title] = []
    for flag in flags.values():
        sections[flag.rich_help_panel or "Other options"].append(_row(flag))
    words = [*map(_value_name, arguments), *required, "[OPTIONS]"]
    if not command.allow_interspersed_args:
        words.insert(0, words.pop())
    return HelpPage(
        " ".join([PROGRAM, command.name, *words]),
        *_description(command),
        {title: rows for title, rows in sections.items() if rows},
        [f"{PROGRAM} {words}" for words in EXAMPLES[command.name]],
    )


def as_text(page: HelpPage, width: int) -> str:
    parts = [f"Usage: {page.usage}", _wrapped(page.summary, width), page.details]
    terms = [len(term) for rows in page.sections.values() for term, _ in rows]
    indent = " " * (min(max(terms), _MAX_TERM) + 4)
    for title, rows in page.sections.items():
        lines = [f"{title}:"]
        for term, text in rows:
            description = _wrapped(text, width, indent)
            if len(term) > _MAX_TERM:
                lines += [f"  {term}", description]
            else:
                lines.append(f"  {term}{description[len(term) + 2 :]}")
        parts.append("\n".join(lines))
    parts.append("\n  ".join(["Examples:", *page.examples]))
    return "\n\n".join(filter(None, parts)) + "\n"


def _wrapped(text: str, width: int, indent: str = "") -> str:
    """A flag's name is never broken at its hyphens."""
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _description(command: Any) -> tuple[str, str]:
    """The first paragraph of its docstring, and the rest."""
    summary, _, details = inspect.cleandoc(command.help).partition("\n\n")
    return " ".join(summary.split()), details


def _value_name(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper()


def _row(parameter: Any) -> tuple[str, str]:
    if parameter.param_type_name == "argument":
        return _value_name(parameter), parameter.help
    term = ", ".join(sorted(parameter.opts + parameter.secondary_opts, key=len))
    text = parameter.help
    if parameter.is_flag:
        return term, text
    if parameter.show_default and parameter.default not in (None, ""):
        text += f" Default {parameter.default}."
    return f"{term} {_value_name(parameter)}", text
