"""The one description of each setting: its type, default, check and help text.

The flags are built from it, and `docs/settings.md` from the fields' docstrings. Tests hold
`api/keywords.py` and the scikit-learn estimator to it. A default of `None` is "auto": training
chooses it from the data.
"""

import difflib
import json
import numbers
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, field, fields, replace
from pathlib import Path
from typing import Any

from fasttext_app.errors import ArgumentTypeError, UserError
from fasttext_app.frozen import frozen
from fasttext_app.native import MAX_THREADS
from fasttext_app.storage.files import PathLike
from fasttext_app.tasks.losses import LOSSES

COMBINERS = ("sum", "mean", "sqrtn")
MAX_CHAR_NGRAM = 16
_PACKAGE = Path(__file__).resolve().parent
# The recipes are in the repository's `configs/`, which the build copies into the package.
RECIPES = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "configs"
RECIPE_NAMES = sorted(path.stem for path in RECIPES.glob("*.toml"))


@frozen
class Setting:
    default: Any
    types: tuple[type, ...]  # What Python callers may give. A flag parses the first.
    rule: str  # Completes "NAME must be ...".
    convert: Callable[[Any], Any]  # Returns the value to keep, or `None` if it breaks the rule.
    metavar: str
    help: str  # A setting that has a help text is also a flag.
    choices: tuple[Any, ...] = ()

    def check(self, name: str, value: Any) -> Any:
        if getattr(value, "shape", None) == ():  # A NumPy scalar.
            value = value.item()
        if self.default is None and isinstance(value, str | None) and value in (None, "auto"):
            return None
        message = f"{name} must be {self.rule}, not {value!r}."
        if not isinstance(value, self.types) or (type(value) is bool and bool not in self.types):
            raise ArgumentTypeError(message)
        if (converted := self.convert(value)) is None:
            raise UserError(message)
        return converted

    def field(self) -> Any:
        return field(default=self.default, metadata={"setting": self})


def show(value: Any) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, tuple):
        return f"{value[0]}-{value[1]}" if value[1] else "0"
    return str(value).lower()


def _choice(default: Any, *choices: Any, help: str = "") -> Any:
    def convert(value: Any) -> Any:
        return value if value in choices else None

    rule = f"one of {', '.join(map(show, choices))}"
    return Setting(default, (type(choices[0]),), rule, convert, "NAME", help, choices).field()


def _number(default: Any, low: float, high: float, help: str = "") -> Any:
    def convert(value: Any) -> float | None:
        return type(low)(value) if low <= value <= high else None

    whole = isinstance(low, int)
    types = (int, numbers.Integral) if whole else (float, numbers.Real)
    rule = f"{'a whole number' if whole else 'a number'} from {low:,} to {high:,}"
    return Setting(default, types, rule, convert, "N", help).field()


def _lengths(help: str) -> Any:
    def convert(value: Any) -> tuple[int, int] | None:
        """Accept `"2-5"`, `(2, 5)`, one length alone, or 0 for none."""
        text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if match := re.fullmatch(r"(\d+)(?:-(\d+))?", text):
            shortest, longest = int(match[1]), int(match[2] or match[1])
            if 1 <= shortest <= longest <= MAX_CHAR_NGRAM or shortest == longest == 0:
                return shortest, longest
        return None

    rule = f"MIN-MAX between 1 and {MAX_CHAR_NGRAM}, such as 2-5, or 0 for none"
    return Setting(None, (str, int, tuple, list), rule, convert, "MIN-MAX", help).field()


def _size(help: str) -> Any:
    def convert(value: Any) -> int | None:
        with suppress(UserError):
            if (size := bytes_in(value)) >= 10**6:  # A bare 4 must not be taken for four bytes.
                return size
        return None

    rule = "a size of 1MB or more, such as 500MB or 4GB"
    return Setting(None, (str, numbers.Real), rule, convert, "SIZE", help).field()


class _Checked:
    def __post_init__(self: Any) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, SETTINGS[name].check(name, value))


@frozen
class Features(_Checked):
    """How text becomes ids. A prepared folder fixes these."""

    tokenizer: str = _choice(
        "unicode", "unicode", "fasttext", "sentencepiece", help="How text is split."
    )
    """`unicode` splits at spaces and punctuation, and between the characters of a script without
    spaces. `fasttext` splits at ASCII spaces and appends `</s>`. `sentencepiece` learns word
    pieces."""
    vocab_size: int = _number(8000, 300, 1_000_000, help="SentencePiece's number of pieces.")
    """The pieces that SentencePiece learns. It is lowered if the text has too few."""
    normalize: bool = _choice(True, True, False)
    """Apply Unicode's NFKC form, and straighten curly quotes."""
    lowercase: bool = _choice(True, True, False)
    """Lower the case."""
    strip_invisible: bool | None = _choice(None, True, False)
    """Ignore invisible characters, such as soft hyphens. Auto is the value of `normalize`."""
    max_words: int = _number(1_000_000, 1, 100_000_000)
    """The size of the vocabulary, commonest words first."""
    min_word_count: int = _number(1, 1, 1_000_000_000)
    """Rarer words stay out of the vocabulary."""
    hide_rare_words: bool | None = _choice(None, True, False)
    """Keep a word that only one or two distinct texts have out of the vocabulary, so that no file
    spells it. It counts through `oov_buckets`. Auto is true, except for fastText's recipe: the
    `fasttext` tokenizer with no such buckets."""
    oov_buckets: int = _number(1_000_000, 0, 10_000_000)
    """Ids that words outside the vocabulary share, by hash. With 0 those words have no id."""
    word_ngrams: int = _number(2, 1, 10, help="The longest word n-gram.")
    """The longest run of tokens to hash. 1 is words alone."""
    char_ngrams: tuple[int, int] | None = _lengths("Lengths, or 0. Usually 2-5.")
    """The lengths of character n-grams. Auto is 2-5. It is 0 for a set of over 8,000 long texts,
    and with the `fasttext` tokenizer."""
    char_ngram_bytes: int | None = _number(None, 0, 1_000_000)
    """Character n-grams come from the words in this many bytes at the start of each field. With 0
    they come from all of it. Auto is 0 if you set `char_ngrams`, or if the median text is under
    400 bytes. Otherwise it is 1,000, or less for over 2,000 texts. Under 1,000, the longest field's
    character n-grams weigh less in proportion."""
    separate_fields: bool | None = _choice(None, True, False)
    """Give each text column its own ids and its own normalisation. With false, the columns are
    joined into one text. Auto is true, except with the `fasttext` tokenizer."""
    buckets: int = _number(2**21, 1, 100_000_000, help="Hash buckets for n-grams.")
    """Hash buckets for both kinds of n-gram. Only those in use get a table row."""

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> "Features":
        """A file that was written before a setting existed has it off, so its ids stay."""
        off = dict.fromkeys(["strip_invisible", "hide_rare_words", "separate_fields"], False)
        return cls(**{**off, "char_ngram_bytes": 0, **values})

    @property
    def separates_fields(self) -> bool:
        """`separate_fields`, with auto resolved."""
        if self.separate_fields is None:
            return self.tokenizer != "fasttext"
        return self.separate_fields

    @property
    def hides_rare_words(self) -> bool:
        """`hide_rare_words`, with auto resolved."""
        if self.hide_rare_words is None:
            return self.tokenizer != "fasttext" or self.oov_buckets > 0
        return self.hide_rare_words

    def encodes_like(self, other: "Features") -> bool:
        """Whether they differ at most in how a vocabulary and the fields are chosen."""
        choosing = "vocab_size", "max_words", "min_word_count", "hide_rare_words", "separate_fields"
        theirs = {name: getattr(other, name) for name in (*choosing, "char_ngram_bytes")}
        has_same_start = (self.char_ngram_bytes or 0) == (other.char_ngram_bytes or 0)
        return has_same_start and replace(self, **theirs) == other


@frozen
class Bags(_Checked):
    """How a text's ids are weighted and pooled."""

    weighting: str = _choice("tfidf", "tfidf", "count")
    """`tfidf` weighs an id by (1 + log count) × inverse document frequency, `count` by its
    count."""
    combiner: str = _choice("sqrtn", *COMBINERS)
    """`sum` leaves a bag's weights as they are, `mean` divides them by their sum, and `sqrtn` by
    their L2 norm. With `sqrtn`, one learning rate suits short and long texts."""
    separate_chars: bool = _choice(True, True, False)
    """Keep character n-grams in a bag of their own, so that they do not outweigh the words."""
    ngram_dim: int = _number(0, 0, 4096)
    """Above 0, n-grams get a second table of this width."""
    ngram_combiner: str = _choice("mean", *COMBINERS)
    """The combiner of that second table."""

    def widths(self, dim: int) -> list[int]:
        """The width of each table."""
        return [dim, self.ngram_dim] if self.ngram_dim else [dim]


@frozen
class Training(_Checked):
    """The model's shape, how it learns, and how it is stored."""

    dim: int | None = _number(None, 1, 4096, help="Embedding size. By default it suits the labels.")
    """The table's width."""
    loss: str | None = _choice(
        None, *LOSSES, help="By default it suits the labels. regression learns a number."
    )
    """How scores are learned, and how they become probabilities or a number."""
    solver: str | None = _choice(
        None, "sgd", "dual", "blend", help="By default, a blend of both for small data."
    )
    """`sgd` is stochastic gradient descent. `dual` converges to a linear SVM, or to ridge
    regression, and has no use for epochs or a learning rate. `blend` runs both, and weights them by
    their scores on held-out rows."""
    negatives: int = _number(5, 0, 10_000)
    """Under a loss that samples labels, how many others are drawn."""
    margin: bool | None = _choice(None, True, False)
    """Learn each label's score as a linear SVM does, by the modified Huber loss. `loss` still says
    how scores become probabilities."""
    relevance: bool | None = _choice(None, True, False)
    """Give longer steps to ids that tell labels apart, as naive Bayes would weigh them. It takes
    one more pass over the data. Prediction is unchanged."""
    bias: bool = _choice(True, True, False)
    """Learn a constant for each label."""
    init: str = _choice("zeros", "zeros", "uniform")
    """`zeros` starts the table at zero and the output at random. `uniform` does the reverse, as
    fastText does."""
    epochs: int | None = _number(
        None, 0, 1_000_000, help="Passes over the data. Usually 5; 0 is no limit."
    )
    """Passes over the data. Auto is usually 5. With 0, `steps` or `seconds` ends the run."""
    lr: float | None = _number(None, 1e-9, 1e30, help="The learning rate, which decays to 0.")
    """The initial learning rate, which decays linearly to 0."""
    output_lr_scale: float | None = _number(None, 0.0, 1000)
    """The output layer's learning rate, as a share of `lr`."""
    optimizer: str | None = _choice(None, "sgd", "adagrad")
    """`sgd` steps by `lr` × gradient. `adagrad` also divides each row's step by √(1 + the sum of
    its squared gradient lengths), so the same `lr` suits both."""
    batch_size: int | None = _number(None, 1, 1_048_576)
    """Examples per step. Their gradients are summed."""
    class_weights: str = _choice(
        "none", "none", "balanced", help="balanced makes all labels count equally."
    )
    """`balanced` weighs examples so that every label counts the same, up to 50 times the
    average."""
    metric: str | None = _choice(None, "precision", "macro_f1", help="The validation metric.")
    """What validation and `tune` maximise. `precision` is P@1."""
    patience: int = _number(3, 1, 1_000_000)
    """With validation, stop after this many epochs without a gain."""
    seed: int = _number(0, 0, 2**63 - 1, help="The random seed.")
    """Seeds the initialisation and the shuffling."""
    prune: bool = _choice(True, True, False)
    """Drop the rarest and least useful ids from a large table."""
    precision: str = _choice("float16", "float16", "float32")
    """How tables are stored. Training is in 32 bits."""

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> "Training":
        """A file that was written before a setting existed was trained without it."""
        return cls(**{"relevance": False, "solver": "sgd", **values})


@frozen
class Runtime(_Checked):
    """Where a job runs, within what limits, and how it ends. A model does not store these."""

    device: str | None = _choice(None, "cpu", "cuda", help="By default a GPU for a large job.")
    """Auto takes a GPU if there is one and the CPU would need more than about 15 seconds."""
    engine: str | None = _choice(None, "numba", "torch", "triton", help="The training code.")
    """The code that takes the gradient steps."""
    threads: int | None = _number(None, 1, MAX_THREADS, help="By default, all the available cores.")
    """Auto is the cores that the process may use, within its container's quota."""
    memory: int | None = _size("The memory to use besides the model's, such as 1GB.")
    """The memory to use besides the model's. Auto is half of the machine's or the container's."""
    steps: int | None = _number(None, 1, 10**15, help="Stop after this many batches.")
    """End the run after this many batches."""
    seconds: float | None = _number(None, 0.001, 10**9, help="Stop after training this long.")
    """End the run after training this long. Reading, compiling and calibrating do not count."""
    checkpoint_seconds: float | None = _number(None, 0.0, 10**9, help="Time between checkpoints.")
    """The time between checkpoints."""
    calibrate: bool | None = _choice(None, True, False)
    """Fit the probabilities to predictions on held-out rows. Auto is true, except for fastText's
    recipe. A regression only takes its score from such rows."""
    shortlist: bool = _choice(True, True, False)
    """With the `sampled` loss and over 5,000 labels, the model scores only a shortlist of them for
    each text. With false it scores them all, which is slower."""
    merge_every: int | None = _number(None, 1, 10**15, help="Examples per rank between merges.")
    """The examples that each `torchrun` rank trains on between merges."""


_GROUPS = (Features, Bags, Training, Runtime)
SETTINGS: dict[str, Setting] = {
    **{each.name: each.metadata["setting"] for group in _GROUPS for each in fields(group)},
    "tokenizer_model": Setting(
        None, (Path, str, os.PathLike), "a path", Path, "FILE", "An existing SentencePiece model."
    ),
}
NAMES = tuple(SETTINGS)


@frozen
class Config:
    features: Features
    bags: Bags
    training: Training
    runtime: Runtime
    tokenizer_model: Path | None  # An existing SentencePiece model.
    given: frozenset[str]  # The names that the user set.

    @classmethod
    def load(cls, path: PathLike | None = None, /, **flags: Any) -> "Config":
        """Read a TOML file or a recipe, and override it with the flags that are not `None`."""
        values = _read(path) if path is not None else {}
        return _build(values | {name: flag for name, flag in flags.items() if flag is not None})

    def changed(self, **settings: Any) -> "Config":
        return _build(
            {name: value for name, value in self.values().items() if name in self.given} | settings
        )

    def values(self) -> dict[str, Any]:
        groups = (self.features, self.bags, self.training, self.runtime)
        settings = {name: value for group in groups for name, value in asdict(group).items()}
        return settings | {"tokenizer_model": self.tokenizer_model}

    def to_toml(self) -> str:
        """The settings that were given, except those of `Runtime`."""
        lines = []
        for name, value in self.values().items():
            if name in self.given and value is not None and name not in asdict(self.runtime):
                plain = show(value) if isinstance(value, tuple) else value
                lines.append(f"{name} = {json.dumps(plain, default=str, ensure_ascii=False)}\n")
        return "".join(lines)

    def check_fixed(self, fixed: Features | Bags, origin: PathLike) -> None:
        """Refuse a setting that differs from the one that made `origin`."""
        values = self.values()
        for name, stored in asdict(fixed).items():
            if stored is not None and name in self.given and values[name] not in (None, stored):
                raise UserError(
                    f"{origin} was made with {name} = {show(stored)}, not {show(values[name])}. "
                    "Leave that setting out, or start again from the raw text."
                )


def bytes_in(size: Any) -> int:
    """Parse a size such as 1500, `"500K"` or `"1.5MB"`. The units are powers of 1000."""
    message = f"A size must be such as 500KB, 1.5MB or a number of bytes, not {size!r}."
    if not isinstance(size, str | numbers.Real):
        raise ArgumentTypeError(message)
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]?)B?", str(size).strip().upper())
    if not match or not (count := round(float(match[1]) * 1000 ** " KMGT".index(match[2] or " "))):
        raise UserError(message)
    return int(count)


def filled(settings: Any, **defaults: Any) -> Any:
    """A copy of a group of settings, with `defaults` in place of those that are `None`."""
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


def _build(values: Mapping[str, Any]) -> Config:
    for name in values:
        if name not in NAMES:
            close = difflib.get_close_matches(name, NAMES, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(NAMES)}."
            raise UserError(f"{name!r} is not a setting. {hint}")
    path = SETTINGS["tokenizer_model"].check("tokenizer_model", values.get("tokenizer_model"))
    if path is not None:
        values = {"tokenizer": "sentencepiece", **values}
        if values["tokenizer"] != "sentencepiece":
            raise UserError("tokenizer_model needs the sentencepiece tokenizer. Leave one out.")
    features, bags, training, runtime = (
        group(**{each.name: values[each.name] for each in fields(group) if each.name in values})
        for group in _GROUPS
    )
    if values.get("init") == "uniform" and values.get("output_lr_scale") == 0:
        raise UserError(
            "With init = uniform the output starts at zero, so output_lr_scale must not be 0."
        )
    loss = LOSSES.get(values.get("loss", ""))
    if loss:
        loss.check(values)
    if loss and loss.batched and values.get("optimizer") == "sgd":
        raise UserError(f"The {loss.name} loss learns by adagrad only. Leave out optimizer.")
    return Config(features, bags, training, runtime, path, frozenset(values))  # type: ignore[arg-type]


def _read(config: PathLike) -> dict[str, Any]:
    import tomllib

    if not isinstance(config, str | os.PathLike):
        raise ArgumentTypeError(f"config must be a path or a recipe's name, not {config!r}.")
    path = Path(config)
    try:
        is_own_file = path.exists() and not path.is_dir()
        if str(path) in RECIPE_NAMES and not is_own_file:
            path = RECIPES / f"{path}.toml"
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _build(values)
    except OSError as error:
        raise UserError(
            f"Cannot read the config file {path}: {error.strerror}. "
            f"Give a TOML file, or one of the recipes {', '.join(RECIPE_NAMES)}."
        ) from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    return values
