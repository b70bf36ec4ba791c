"""fastText's training arguments, from Python or from its command line."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from fasttext_app.compat.codec import LOSS_NUMBERS, SUPERVISED, Header
from fasttext_app.errors import UserError
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.threads import thread_count

ALIASES = {
    "min_count": "minCount",
    "word_ngrams": "wordNgrams",
    "lr_update_rate": "lrUpdateRate",
    "label_prefix": "label",
    "pretrained_vectors": "pretrainedVectors",
}

_LOSS_NUMBERS = LOSS_NUMBERS | {"one-vs-all": LOSS_NUMBERS["ova"]}
_KINDS: dict[Any, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}
_SWITCHES = ("-saveOutput", "-qnorm", "-qout", "-retrain")
_FOR_OTHER_COMMANDS = ("-cutoff", "-dsub")


@dataclass(frozen=True)
class Arguments:
    """In the order of `train_supervised`'s parameters."""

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
        for argument in fields(self):
            name, value = argument.name, getattr(self, argument.name)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, name, value := os.fspath(value))
            kind, description = _KINDS[argument.type]
            if not isinstance(value, kind):
                raise TypeError(f"{name} must be {description}, not {value!r}.")
            if argument.type is int and not 0 <= value < 2**31:  # type: ignore[operator]
                raise UserError(f"{name} must be from 0 to {2**31 - 1:,}, not {value}.")
        if self.loss not in _LOSS_NUMBERS:
            raise UserError(f"loss must be one of {', '.join(_LOSS_NUMBERS)}, not {self.loss!r}.")
        if not (self.epoch and self.thread and self.label):
            raise UserError("epoch and thread must be 1 or more, and label must not be empty.")
        if self.autotuneValidationFile:
            raise UserError(
                "Autotuning is not supported. Leave out its validation file, or use "
                "`fasttext-app train`, whose defaults need no tuning."
            )

    def header(self) -> Header:
        shared = {name: getattr(self, name) for name in Header._fields if name != "model"}
        bucket = self.bucket if self.wordNgrams > 1 or self.maxn else 0
        loss = _LOSS_NUMBERS[self.loss]
        return Header(**shared | {"model": SUPERVISED, "loss": loss, "bucket": bucket})


def from_flags(words: Sequence[str]) -> tuple[Arguments, str, bool]:
    """The arguments of `supervised`, its `-output`, and whether it has `-saveOutput`."""
    kinds: dict[str, Any] = {each.name: each.type for each in fields(Arguments)} | {"output": str}
    values: dict[str, Any] = {"thread": 12}
    switches, rest = set(), iter(words)
    for flag in rest:
        name = _name_of(flag)
        if flag in _SWITCHES:
            switches.add(flag)
        elif name not in kinds and flag not in _FOR_OTHER_COMMANDS:
            raise UserError(
                f"{flag} is not a flag of supervised. See `fasttext-app classic --help`."
            )
        elif (value := next(rest, None)) is None:
            raise UserError(f"{flag} needs a value after it.")
        elif name in kinds:
            values[name] = parsed(value, kinds[name], flag)
    if not (values.get("input") and values.get("output")):
        raise UserError("supervised needs -input FILE and -output PREFIX.")
    output = values.pop("output")
    return Arguments(**values), output, "-saveOutput" in switches


def parsed(text: str, kind: type, name: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise UserError(f"{name} must be {_KINDS[kind][1]}, not {text!r}.") from None


def _name_of(flag: str) -> str | None:
    autotune = {
        "-autotune-validation": "autotuneValidationFile",
        "-autotune-metric": "autotuneMetric",
        "-autotune-predictions": "autotunePredictions",
        "-autotune-duration": "autotuneDuration",
        "-autotune-modelsize": "autotuneModelSize",
    }
    return autotune.get(flag, flag[1:]) if flag.startswith("-") else None
