"""fastText's training arguments, from Python or from its command line."""

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, field, fields
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.model.fasttext.codec import LOSS_NUMBERS, SUPERVISED, Header
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.threads import thread_count

ALIASES = {
    "min_count": "minCount",
    "word_ngrams": "wordNgrams",
    "lr_update_rate": "lrUpdateRate",
    "label_prefix": "label",
    "pretrained_vectors": "pretrainedVectors",
}
RETRAIN_LR = 0.05  # A file does not keep the rate that it was trained with.

_COMMAND_THREADS = 12
_LOSS_NUMBERS = LOSS_NUMBERS | {"one-vs-all": LOSS_NUMBERS["ova"]}
_KINDS: dict[Any, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
    bool: (numbers.Integral, "True or False"),
}


class _Numbered(Enum):
    def __int__(self) -> int:
        return self.value


class loss_name(_Numbered):
    hs = 1
    ns = 2
    softmax = 3
    ova = 4


class model_name(_Numbered):
    cbow = 1
    skipgram = 2
    supervised = 3


@frozen
class Arguments:
    """fastText's arguments, in the order of `train_supervised`'s parameters."""

    input: str
    lr: float = 0.1
    dim: int = 100
    ws: int = 5
    epoch: int = 5
    minCount: int = 1
    minCountLabel: int = 0
    minn: int = 0
    maxn: int = 0
    neg: int = 5
    wordNgrams: int = 1
    loss: str = "softmax"
    bucket: int = 2_000_000
    thread: int = field(default_factory=lambda: max(1, thread_count(None) - 1))
    lrUpdateRate: int = 100
    t: float = 1e-4
    label: str = LABEL_PREFIX
    verbose: int = 2
    pretrainedVectors: str = ""
    seed: int = 0
    autotuneValidationFile: str = ""
    autotuneMetric: str = "f1"
    autotunePredictions: int = 1
    autotuneDuration: int = 300
    autotuneModelSize: str = ""

    def __post_init__(self) -> None:
        _check_types(self)
        if self.loss not in _LOSS_NUMBERS:
            raise UserError(f"loss must be one of {', '.join(_LOSS_NUMBERS)}, not {self.loss!r}.")
        if not (self.epoch and self.thread and self.label):
            raise UserError("epoch and thread must be 1 or more, and label must not be empty.")

    @property
    def threads(self) -> int:
        """`thread`, but at most the cores that the process may use."""
        return min(self.thread, thread_count(None))

    def header(self) -> Header:
        shared = {name: getattr(self, name) for name in Header._fields if name != "model"}
        bucket = self.bucket if self.wordNgrams > 1 or self.maxn else 0
        loss = _LOSS_NUMBERS[self.loss]
        return Header(**shared | {"model": SUPERVISED, "loss": loss, "bucket": bucket})


@frozen
class QuantizeArguments:
    """The arguments that only `quantize` has."""

    cutoff: int = 0
    dsub: int = 2
    qnorm: bool = False
    qout: bool = False
    retrain: bool = False

    def __post_init__(self) -> None:
        _check_types(self)
        if not self.dsub:
            raise UserError("dsub must be 1 or more.")


def reported_arguments(header: Header, attributes: Mapping[str, Any]) -> SimpleNamespace:
    """The arguments as `model.f.getArgs()` gives them.

    What a file does not keep has its default, unless it is among a trained model's `attributes`.
    """
    values = asdict(Arguments("", lr=RETRAIN_LR, thread=_COMMAND_THREADS))
    values |= {name: attributes[name] for name in values if name in attributes}
    values |= asdict(QuantizeArguments()) | header._asdict()
    values |= {"loss": loss_name(header.loss), "model": model_name(header.model)}
    return SimpleNamespace(**values, output="", saveOutput=False)


class CommandLine(NamedTuple):
    arguments: Arguments
    quantization: QuantizeArguments
    output: str
    save_output: bool
    given: frozenset[str]  # The names of the arguments that had a flag.


def parse_command_line(command: str, words: Sequence[str]) -> CommandLine:
    """Parse the flags of `supervised` or `quantize`."""
    kinds: dict[str, Any] = {"output": str, "saveOutput": bool}
    kinds |= {each.name: each.type for each in fields(Arguments) + fields(QuantizeArguments)}
    values: dict[str, Any] = {}
    rest = iter(words)
    for flag in rest:
        if (name := _name_of(flag)) not in kinds:
            raise UserError(
                f"{flag} is not a flag of {command}. See `fasttext-app classic --help`."
            )
        if kinds[name] is bool:
            values[name] = True
        elif (value := next(rest, None)) is None:
            raise UserError(f"{flag} needs a value after it.")
        else:
            chosen = parsed(value, kinds[name], flag)
            if name in values and values[name] != chosen:
                raise UserError(f"{flag} takes one value, but was given several. Give one of them.")
            values[name] = chosen
    if not (values.get("output") and (values.get("input") or command == "quantize")):
        raise UserError(f"{command} needs -input FILE and -output PREFIX.")
    given = frozenset(values)
    output = values.pop("output")
    save = values.pop("saveOutput", False)
    names = given & {each.name for each in fields(QuantizeArguments)}
    quantization = QuantizeArguments(**{name: values.pop(name) for name in names})
    defaults: dict[str, Any] = {"input": "", "thread": _COMMAND_THREADS}
    defaults |= {"lr": RETRAIN_LR} if command == "quantize" else {}
    return CommandLine(Arguments(**defaults | values), quantization, output, save, given)


def _check_types(arguments: Arguments | QuantizeArguments) -> None:
    for argument in fields(arguments):
        name = argument.name
        value = getattr(arguments, argument.name)
        if isinstance(value, os.PathLike):
            object.__setattr__(arguments, name, value := os.fspath(value))
        kind, description = _KINDS[argument.type]
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be {description}, not {value!r}.")
        if argument.type is int and not 0 <= value < 2**31:  # type: ignore[operator]
            raise UserError(f"{name} must be from 0 to {2**31 - 1:,}, not {value}.")


def parsed(text: str, kind: type, name: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise UserError(f"{name} must be {_KINDS[kind][1]}, not {text!r}.") from None


def _name_of(flag: str) -> str:
    autotune = {
        "-autotune-validation": "autotuneValidationFile",
        "-autotune-metric": "autotuneMetric",
        "-autotune-predictions": "autotunePredictions",
        "-autotune-duration": "autotuneDuration",
        "-autotune-modelsize": "autotuneModelSize",
    }
    return autotune.get(flag, flag[1:]) if flag.startswith("-") else ""
