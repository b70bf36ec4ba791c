"""fastText's model class and functions. Other libraries import this module and class by name."""

from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fasttext_app.compat import old_pickles
from fasttext_app.compat.arguments import (
    ALIASES,
    RETRAIN_LR,
    Arguments,
    QuantizeArguments,
    reported_arguments,
)
from fasttext_app.compat.arguments import loss_name as loss_name
from fasttext_app.compat.arguments import model_name as model_name
from fasttext_app.compat.meter import Meter
from fasttext_app.compat.prediction import LinePredictor, single_line
from fasttext_app.compat.reading import as_lists, tokens_of
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import CHARS, WORDS
from fasttext_app.features.tokens import END_OF_TEXT, as_tokens, keys_of
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.codec import Entries, ModelFile, Quantized
from fasttext_app.model.fasttext.convert import (
    decoded,
    dictionary_of,
    header_of,
    open_model,
    to_classifier,
    to_file,
)
from fasttext_app.model.vectors import text_vectors, unit, word_vectors
from fasttext_app.native import arrow
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import readers_of
from fasttext_app.storage.permissions import EVERYONE, Readers

EOS = END_OF_TEXT
BOW = "<"
EOW = ">"
UNSUPERVISED = (
    "Training word vectors (skipgram and cbow) is out of fasttext-app's scope. Train them with "
    "fastText: its .bin files load here, and its .vec files serve as pretrainedVectors."
)
_WORDS_PER_BATCH = 2**14
_CACHES = "words", "_unit_vectors"
_INTERNAL = (
    "_model",
    "_stored",
    "_prefix",
    "_words",
    "_labels",
    "_names",
    "predictor",
    "_readers",
    *_CACHES,
)

Floats = NDArray[np.float32]


class _FastText:
    """A model from `load_model` or `train_supervised`. Threads may share it."""

    _readers = EVERYONE  # Who may read its data, and so any file that it is saved to.

    def __init__(self, model_path: PathLike) -> None:
        with model_on_disk(model_path) as path:
            opened = open_model(path) if file.is_fasttext(path) else (file.load(path), None)
            self._readers = Readers.of(path)
        self._set_model(*opened)

    def _set_model(
        self, model: Classifier, stored: ModelFile | None, prefix: str = LABEL_PREFIX
    ) -> None:
        """`stored` is the model as a fastText file. It is `None` for a model in our format."""
        self._model = model
        self._stored = stored
        self._prefix = prefix
        self._words, self._labels = (
            (stored.words, stored.labels) if stored else dictionary_of(model)
        )
        self._names: dict[str, list[str]] = {}  # The labels, for each `on_unicode_error`.
        self.predictor = LinePredictor(model, self._labels.names, prefix)
        for cached in _CACHES:
            vars(self).pop(cached, None)

    def __getstate__(self) -> tuple[Any, ...]:
        """The content of the model's file and its attributes. It names no internal class."""
        content = codec.to_bytes(self._stored) if self._stored else file.pack(self._model)
        attributes = {name: value for name, value in vars(self).items() if name not in _INTERNAL}
        return content, self._prefix, attributes

    def __setstate__(self, state: Any) -> None:
        content, prefix, attributes = old_pickles.migrate(state) if type(state) is dict else state
        vars(self).update(attributes)
        stored = codec.parse(content) if isinstance(content, bytes) else None
        self._set_model(to_classifier(stored) if stored else file.unpack(*content), stored, prefix)

    # Classifying

    def predict(
        self,
        text: str | list[str],
        k: int = 1,
        threshold: float = 0.0,
        on_unicode_error: str = "strict",
    ) -> tuple[Any, Any]:
        """A tuple of labels and an array of probabilities, or for a list a list of each."""
        if (names := self._names.get(on_unicode_error)) is None:
            names = self._names[on_unicode_error] = decoded(self._labels.names, on_unicode_error)
        if isinstance(text, str):
            numbers, values = self.predictor.predict_one(single_line(text), k, threshold)
            return tuple([names[number] for number in numbers]), values
        lines = text if isinstance(text, list) else list(text)
        return self.predictor.predict_many(lines, k, threshold, names)

    def test(self, path: PathLike, k: int = 1, threshold: float = 0.0) -> tuple[int, float, float]:
        """The number of examples, the precision and the recall."""
        return self.predictor.test(path, k, threshold).totals()

    def test_label(
        self, path: PathLike, k: int = 1, threshold: float = 0.0
    ) -> dict[str, dict[str, float]]:
        meter = self.predictor.test(path, k, threshold)
        return dict(zip(self.labels, meter.by_label(), strict=True))

    def get_meter(self, path: PathLike, k: int = -1) -> Meter:
        return self.predictor.test(path, k, 0.0, keep_scores=True)

    @property
    def f(self) -> SimpleNamespace:
        """The parts of fastText's C++ object that callers commonly use."""

        def predict(text: str, *options: Any) -> list[tuple[float, str]]:
            labels, probabilities = self.predict(text.partition("\n")[0], *options)
            return list(zip(probabilities.tolist(), labels, strict=True))

        def multilinePredict(texts: list[str], *options: Any) -> tuple[Any, Any]:
            return self.predict([text.partition("\n")[0] for text in texts], *options)

        def getArgs() -> SimpleNamespace:
            header = self._stored.header if self._stored else header_of(self._model)
            return reported_arguments(header, vars(self))

        return SimpleNamespace(predict=predict, multilinePredict=multilinePredict, getArgs=getArgs)

    # The dictionary

    @cached_property
    def words(self) -> list[str]:
        return self.get_words()

    @cached_property
    def labels(self) -> list[str]:
        return self.get_labels()

    def get_words(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        return _entry_list(self._words, include_freq, on_unicode_error)

    def get_labels(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        """An unsupervised model's labels are its words."""
        entries = self._labels if self._model.labels else self._words
        return _entry_list(entries, include_freq, on_unicode_error)

    def get_word_id(self, word: str) -> int:
        """Labels have ids too, after the words'. Anything else gives -1."""
        if (label := self.get_label_id(word)) >= 0:
            return len(self._words.names) + label
        return self.predictor.dictionary.words.place(word)

    def get_label_id(self, label: str) -> int:
        return self.predictor.dictionary.labels.place(label)

    def get_subword_id(self, subword: str) -> int:
        encoder = self._model.encoder
        hashed = int(keys_of(arrow.strings([subword]))[0]) % 2**32
        return encoder.first_bucket + hashed % encoder.settings.buckets

    def get_subwords(
        self, word: str, on_unicode_error: str = "strict"
    ) -> tuple[list[str], NDArray[np.int64]]:
        """The word, if it is known, and its character n-grams; and the rows that they have."""
        encoder = self._model.encoder
        marked = BOW + word + EOW
        shortest, longest = encoder.settings.char_ngrams or (0, 0)
        ngrams = []
        if longest and word != EOS:
            ngrams = [
                marked[start : start + length]
                for start in range(len(marked))
                for length in range(shortest, min(longest, len(marked) - start) + 1)
                if length > 1 or 0 < start < len(marked) - 1
            ]
        ids = encoder.encode_tokens(as_tokens(arrow.strings([word]))).to_lists()
        rows = self._model.tfidf.rows_of(np.array(ids[WORDS] + ids[CHARS], np.int32))
        return [word] * len(ids[WORDS]) + ngrams, rows[rows >= 0].astype(np.int64)

    def get_line(self, text: str | list[str], on_unicode_error: str = "strict") -> tuple[Any, Any]:
        """A text's words and its known labels, or for a list a list of each."""
        lines = [single_line(line) for line in ([text] if isinstance(text, str) else text)]
        examples = self.predictor.parse(arrow.strings(lines))
        words = as_lists(examples.words).to_pylist()
        labels = [[self.labels[number] for number in row] for row in examples.labels.to_lists()]
        return (words[0], labels[0]) if isinstance(text, str) else (words, labels)

    def __contains__(self, word: str) -> bool:
        return self.predictor.dictionary.words.place(word) >= 0

    # Vectors

    def get_dimension(self) -> int:
        return self._model.width

    def get_word_vector(self, word: str) -> Floats:
        return word_vectors(self._model, arrow.strings([word]))[0]

    __getitem__ = get_word_vector

    def get_sentence_vector(self, text: str) -> Floats:
        texts = arrow.strings([single_line(text)])
        if not self._model.labels:
            return text_vectors(self._model, texts)[0]
        return self._model.vectors(self.predictor.parse(texts).ids(self._model.encoder))[0]

    def get_nearest_neighbors(
        self, word: str, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        return self._nearest(self.get_word_vector(word), [word], k, on_unicode_error)

    def get_analogies(
        self, wordA: str, wordB: str, wordC: str, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        """The words nearest to A - B + C."""
        a, b, c = unit(word_vectors(self._model, arrow.strings([wordA, wordB, wordC])))
        return self._nearest(a - b + c, [wordA, wordB, wordC], k, on_unicode_error)

    def _nearest(
        self, query: Floats, excluded: list[str], k: int, errors: str
    ) -> list[tuple[float, str]]:
        cosines = self._unit_vectors @ unit(query[None])[0]
        count = min(max(k, 1) + len(excluded), len(cosines))
        best = np.argpartition(-cosines, count - 1)[:count]
        best = best[~np.isin(best, [self.get_word_id(word) for word in excluded])]
        best = best[np.argsort(-cosines[best], kind="stable")][: max(k, 0)]
        words = decoded(self._words.names.take(arrow.from_numpy(best)), errors)
        return list(zip(cosines[best].tolist(), words, strict=True))

    @cached_property
    def _unit_vectors(self) -> Floats:
        words = self._words.names
        vectors = np.empty((len(words), self.get_dimension()), np.float32)
        for start in range(0, len(words), _WORDS_PER_BATCH):
            span = slice(start, start + _WORDS_PER_BATCH)
            vectors[span] = unit(word_vectors(self._model, words[span]))
        return vectors

    # The matrices

    def is_quantized(self) -> bool:
        return self._stored is not None and isinstance(self._stored.input, Quantized)

    def get_input_vector(self, ind: int) -> Floats:
        if not 0 <= ind < len(self._model.tables[0]):
            raise UserError(f"The input matrix has no row {ind}.")
        row = self._model.tables[0][ind].astype(np.float32)
        return np.pad(row, (0, max(0, (self._model.training.dim or 0) - len(row))))

    def get_input_matrix(self) -> Floats:
        return np.array(self._dense_file().input)

    def get_output_matrix(self) -> Floats:
        return np.array(self._dense_file().output)

    def set_matrices(self, input_matrix: np.ndarray, output_matrix: np.ndarray) -> None:
        stored = self._dense_file()
        table, output = (
            np.array(each, np.float32, order="C") for each in (input_matrix, output_matrix)
        )
        shapes = [(old.shape[0], table.shape[-1]) for old in (stored.input, stored.output)]
        if [table.shape, output.shape] != shapes:
            raise UserError(f"The matrices must have the shapes {shapes[0]} and {shapes[1]}.")
        header = stored.header._replace(dim=table.shape[1])
        stored = replace(stored, header=header, input=table, output=output)
        self._set_model(to_classifier(stored), stored, self._prefix)

    def quantize(
        self,
        input: PathLike | None = None,
        qout: bool = False,
        cutoff: int = 0,
        retrain: bool = False,
        epoch: int | None = None,
        lr: float | None = None,
        thread: int | None = None,
        verbose: int | None = None,
        dsub: int = 2,
        qnorm: bool = False,
    ) -> None:
        """Shrink the model in place, so that `save_model` writes an `.ftz`."""
        from fasttext_app.compat.quantize import quantize

        options = QuantizeArguments(cutoff, dsub, qnorm, qout, retrain)
        stored = self._dense_file()
        chosen = {"input": "", "epoch": max(stored.header.epoch, 1), "lr": RETRAIN_LR}
        chosen |= {key: vars(self)[key] for key in ("lr", "thread", "seed") if key in vars(self)}
        named = {"input": input, "epoch": epoch, "lr": lr, "thread": thread, "verbose": verbose}
        values: dict[str, Any] = chosen | {key: x for key, x in named.items() if x is not None}
        stored = quantize(stored, options, Arguments(**values, label=self._prefix))
        self._readers &= readers_of([input])
        self._set_model(to_classifier(stored), stored, self._prefix)

    def save_model(self, path: PathLike) -> None:
        """In fastText's format, unless the name ends with `.safetensors`."""
        if Path(path).suffix == ".safetensors":
            file.save(replace(self._model, readers=self._readers), Path(path))
        else:
            codec.write(self._stored or to_file(self._model), Path(path), self._readers)

    def _dense_file(self) -> ModelFile:
        if self.is_quantized():
            raise UserError("The model is quantised, so it has no plain matrices. Use its .bin.")
        return self._stored or to_file(self._model)


def load_model(path: PathLike) -> _FastText:
    """Open the `.bin`, `.ftz` or `.safetensors` model at `path`, which may be a URL.

    Example: `labels, probabilities = load_model("lid.176.ftz").predict("Bonjour", k=2)`
    """
    return _FastText(path)


def train_supervised(*values: Any, **named: Any) -> _FastText:
    """Train with fastText's arguments, which the model keeps as attributes.

    Example: `train_supervised("train.txt", lr=0.5, epoch=25, wordNgrams=2).test("test.txt")`
    """
    from fasttext_app.compat.autotune import train_or_tune

    for alias in ALIASES.keys() & named.keys():
        if ALIASES[alias] in named:
            raise TypeError(f"{alias} and {ALIASES[alias]} are the same argument. Give one.")
    named = {ALIASES.get(name, name): value for name, value in named.items()}
    given = [*named, *(each.name for each in fields(Arguments)[: len(values)])]
    classifier, stored, arguments = train_or_tune(Arguments(*values, **named), given)
    model = _FastText.__new__(_FastText)
    model._set_model(classifier, stored, arguments.label)
    inputs = arguments.input, arguments.pretrainedVectors, arguments.autotuneValidationFile
    model._readers = readers_of(inputs)
    vars(model).update(asdict(arguments), bucket=arguments.header().bucket)
    return model


def train_unsupervised(*values: Any, **named: Any) -> NoReturn:
    raise UserError(UNSUPERVISED)


def tokenize(text: str) -> list[str]:
    return as_lists(tokens_of(text.encode())).flatten().to_pylist()


def _entry_list(entries: Entries, with_counts: bool, errors: str) -> Any:
    names = decoded(entries.names, errors)
    return (names, entries.counts.copy()) if with_counts else names
