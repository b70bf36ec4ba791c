"""The kinds of teacher. Each turns texts into vectors: embeddings, or a classifier's logits."""

import importlib.util
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features, Runtime
from fasttext_app.engines.choice import gpu_present
from fasttext_app.errors import UserError, first_line, option, require
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import keys_of, tokenize
from fasttext_app.features.vocabulary import KeyIndex
from fasttext_app.model.fasttext.vec import read_vec
from fasttext_app.model.file import is_fasttext
from fasttext_app.model.loading import load_classifier
from fasttext_app.model.lookup import mean_rows
from fasttext_app.model.vectors import unit, word_vectors
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.teaching import folders
from fasttext_app.teaching.cache import OutputCache

_MAX_CHARACTERS = 10_000  # Enough for `_MAX_TOKENS`. Tokenizing more is wasted.
_MAX_TOKENS = 512
_TOKENS_PER_BATCH = {"cpu": 2**11, "cuda": 2**15}
_LOCAL = {"trust_remote_code": False, "local_files_only": True}

Floats = NDArray[np.float32]
Advance = Callable[[int], None]  # Is told how many more texts are done.


class Teacher:
    labels: tuple[str, ...] = ()  # Only a classifier has any.
    multi_label = False

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        """A row for each of at least one text."""
        raise NotImplementedError

    def words(self) -> list[str]:
        """The words that it knows, the commonest first."""
        return []


class WordVectorTeacher(Teacher):
    """fastText's `.vec`, `.bin` or `.ftz`. A text's vector is the mean of its unit word vectors."""

    def __init__(self, path: Path) -> None:
        self._model = None
        if path.suffix.lower() == ".vec":
            self._words, self._vectors = read_vec(path)
        else:
            self._model = load_classifier(path)
            self._words = self._model.encoder.vocabulary.words
        if not len(self._words):
            raise UserError(f"{path} has no word vectors. Name another teacher.")
        # Texts are lower-cased, so the commonest spelling of a word stands for all of them.
        self._index = KeyIndex()
        self._firsts = self._index.add(keys_of(normalize(self._words, Features())))[1]

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        tokens = tokenize(normalize(arrow.strings(texts), Features()), "unicode")
        numbers, firsts = KeyIndex().add(tokens.keys)
        found = self._index.find(tokens.keys[firsts])
        known = np.append(self._firsts, 0)[found]
        if self._model:  # Its character n-grams also serve words that it has never seen.
            spellings = self._words.take(arrow.from_numpy(known))
            words = pc.if_else(arrow.from_numpy(found >= 0), spellings, tokens.strings(firsts))
            vectors = word_vectors(self._model, words)
        else:
            vectors = self._vectors[known] * (found >= 0)[:, None]
        advance(len(texts))
        return mean_rows(unit(vectors), Ragged(numbers, tokens.offsets))

    def words(self) -> list[str]:
        return [
            word.decode(errors="replace")
            for word in self._words.view(pa.large_binary()).to_pylist()
        ]


class Model2VecTeacher(Teacher):
    def __init__(self, folder: Path) -> None:
        library = require("model2vec", "A model2vec teacher")
        with folders.loading(folder):
            self._model = library.StaticModel.from_pretrained(str(folder))

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        advance(len(texts))
        return self._model.encode(texts, use_multiprocessing=False).astype(np.float32)

    def words(self) -> list[str]:
        return _words_of_tokenizer(self._model.tokenizer.to_str())


class _Transformer(Teacher):
    """The model is loaded only if a text is not in the cache."""

    def __init__(self, folder: Path, runtime: Runtime, cell_type: str) -> None:
        self._folder = folder
        self._runtime = runtime
        self._cache = OutputCache(folders.fingerprint(folder), cell_type)
        self._missing_weights: list[str] = []

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        return self._cache.outputs([text[:_MAX_CHARACTERS] for text in texts], self._run, advance)

    def _run(self, texts: list[str]) -> np.ndarray:
        """The texts are sorted by length."""
        import torch

        tokens = min(_MAX_TOKENS, 4 + len(texts[-1]) // 4)
        usual = torch.get_num_threads()
        torch.set_num_threads(self._runtime.threads or usual)
        try:
            with torch.inference_mode():
                outputs = self._forward(texts, _TOKENS_PER_BATCH[self._device] // tokens)
        except UserError:
            raise
        except Exception as error:  # Each library has its own kinds.
            raise UserError(
                f"The teacher in {self._folder} failed on {self._device}: {first_line(error)}. "
                f"Name another teacher or, if a GPU is at fault, pass {option(device='cpu')}."
            ) from error
        finally:
            torch.set_num_threads(usual)
        self._check_finite(outputs)
        return outputs

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        raise NotImplementedError

    def _void_missing_weights(self, model: Any, loading_info: dict[str, Any]) -> None:
        """transformers makes up the weights that a model's files lack. Set those to NaN.

        One that is used then shows in the outputs. An unused one, as in a pooler, does no harm.
        """
        names = set(loading_info["missing_keys"])
        for mismatch in loading_info["mismatched_keys"]:  # From version 5, with the two shapes.
            names.add(mismatch if isinstance(mismatch, str) else mismatch[0])
        for name, weights in model.state_dict().items():
            if name in names and weights.is_floating_point():
                weights.fill_(math.nan)
                self._missing_weights.append(name)

    def _check_finite(self, outputs: np.ndarray) -> None:
        if np.isfinite(outputs).all():
            return
        if missing := self._missing_weights:
            fault = f"lacks weights that it uses ({len(missing)} are missing, from {missing[0]} on)"
        else:
            fault = "gives numbers that are not finite"
        raise UserError(
            f"The teacher in {self._folder} {fault}. Download it again, or name another."
        )

    def _check_vocabulary(self, tokenizer: Any) -> None:
        """Refuse a tokenizer whose files are missing.

        Without its files, transformers makes a tokenizer that knows no word.
        """
        ordinary = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
        if not any(map(str.isalpha, ordinary)):
            raise UserError(
                f"The teacher in {self._folder} lacks its tokenizer's vocabulary. Save the "
                "tokenizer there too, or download the model again."
            )

    @cached_property
    def _device(self) -> str:
        return self._runtime.device or ("cuda" if gpu_present() else "cpu")


class SentenceEncoder(_Transformer):
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        super().__init__(folder, runtime, "<f2")  # Enough for unit vectors, at half the size.

    def words(self) -> list[str]:
        path = self._folder / "tokenizer.json"
        if path.exists():  # This needs no torch, whose import takes seconds.
            with folders.loading(self._folder):
                if words := _words_of_tokenizer(path.read_text("utf-8")):
                    return words
        tokenizer = self._model.tokenizer
        return _whole_words(
            tokenizer.batch_decode([[number] for number in range(len(tokenizer))]),
            lambda texts: tokenizer(texts, add_special_tokens=False)["input_ids"],
        )

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        options = {"normalize_embeddings": True, "show_progress_bar": False}
        return self._model.encode(texts, batch_size=batch_size, **options)

    @cached_property
    def _model(self) -> Any:
        library = require("sentence_transformers", "A teacher", extra="teacher")
        with folders.loading(self._folder), _quiet():
            encoder = library.SentenceTransformer(str(self._folder), device=self._device, **_LOCAL)
            # sentence-transformers does not say what was missing, so transformers is asked.
            for module, folder in zip(encoder, folders.module_folders(self._folder), strict=False):
                if (model := getattr(module, "auto_model", None)) is not None:
                    _, info = type(model).from_pretrained(
                        folder, config=model.config, output_loading_info=True, **_LOCAL
                    )
                    self._void_missing_weights(model, info)
                    self._check_vocabulary(module.tokenizer)
        return encoder


class SequenceClassifier(_Transformer):
    """Its outputs are read as the text-classification pipeline of transformers reads them."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        super().__init__(folder, runtime, "<f4")
        self._library = require("transformers", "A teacher", extra="teacher")
        with folders.loading(folder), _quiet():
            config = self._library.AutoConfig.from_pretrained(folder, **_LOCAL)
            self.labels = tuple(str(config.id2label[n]) for n in range(config.num_labels))
        gives_values = config.problem_type == "regression"
        if gives_values and len(self.labels) > 1:
            raise UserError(
                f"The teacher in {folder} is a regression with {len(self.labels)} outputs, and a "
                "model learns one. Score the texts with it yourself, and train on one column with "
                f"{option(loss='regression')}."
            )
        if len(set(self.labels)) < len(self.labels):
            raise UserError(
                f"Two outputs of the teacher in {folder} have the same name. Give each its own in "
                "the id2label of its config.json."
            )
        self.multi_label = config.problem_type == "multi_label_classification"
        self._gives_one_logit = len(self.labels) == 1 and not gives_values

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        import torch

        tokenizer, model = self._model
        if not _can_pad(tokenizer, model.config):
            batch_size = 1
        options = {
            "padding": batch_size > 1,
            "truncation": True,
            "max_length": _max_tokens(tokenizer, model.config),
            "return_tensors": "pt",
        }
        parts = []
        for start in range(0, len(texts), batch_size):
            inputs = tokenizer(texts[start : start + batch_size], **options)
            parts.append(model(**inputs.to(self._device)).logits.float().cpu())
        logits = torch.cat(parts)
        return (logits.sigmoid() if self._gives_one_logit else logits).numpy()

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        with folders.loading(self._folder), _quiet():
            tokenizer = self._library.AutoTokenizer.from_pretrained(self._folder, **_LOCAL)
            model, info = self._library.AutoModelForSequenceClassification.from_pretrained(
                self._folder, output_loading_info=True, ignore_mismatched_sizes=True, **_LOCAL
            )
            self._void_missing_weights(model, info)
            self._check_vocabulary(tokenizer)
            return tokenizer, model.to(self._device).eval()


def open_teacher(name: str, runtime: Runtime) -> Teacher:
    """`name` is a file or URL of word vectors, a folder, or a model on the Hugging Face hub."""
    with model_on_disk(name) as given:
        if (path := given.expanduser()).is_file():
            if path.suffix.lower() not in (".vec", ".safetensors") and not is_fasttext(path):
                raise UserError(
                    f"{given} is not a teacher. Name fastText's .vec, .bin or .ftz, a model's "
                    "folder, or a model on the Hugging Face hub."
                )
            return WordVectorTeacher(path)
    folder = path if path.is_dir() else folders.downloaded(name)
    with folders.loading(folder):
        kind = folders.checked_kind(folder)
    if kind == "static":
        return Model2VecTeacher(folder)
    if importlib.util.find_spec("sentence_transformers") is None:  # Importing it takes seconds.
        require("sentence_transformers", "A teacher", extra="teacher")
    if kind == "classifier":
        return SequenceClassifier(folder, runtime)
    return SentenceEncoder(folder, runtime)


def _can_pad(tokenizer: Any, config: Any) -> bool:
    """Whether a text scores the same in a padded batch as by itself."""
    pad = tokenizer.pad_token_id
    is_known = pad is not None and pad == getattr(config, "pad_token_id", None)
    return is_known and tokenizer.padding_side == "right"


def _max_tokens(tokenizer: Any, config: Any) -> int:
    limit = tokenizer.model_max_length
    positions = getattr(config, "max_position_embeddings", 0)
    if 0 < positions < limit:  # The tokenizer was saved without its limit.
        limit = positions - 2  # RoBERTa's first two positions are not used.
    return min(limit, _MAX_TOKENS)


def _words_of_tokenizer(content: str) -> list[str]:
    """The whole words of a `tokenizer.json`."""
    tokenizer = require("tokenizers", "A teacher").Tokenizer.from_str(content)
    tokenizer.no_padding()
    return _whole_words(
        tokenizer.decode_batch([[number] for number in range(tokenizer.get_vocab_size())]),
        lambda texts: [own.ids for own in tokenizer.encode_batch(texts, add_special_tokens=False)],
    )


def _whole_words(tokens: list[str], encode: Callable[[list[str]], list[list[int]]]) -> list[str]:
    """The tokens that are a word by themselves, which a piece such as `##ing` is not.

    Each is tried after another word, because RoBERTa's whole words begin with their space.
    """
    stripped = (token.strip() for token in tokens)
    words = {number: word for number, word in enumerate(stripped) if word.isalpha()}
    before, *encoded = encode(["a", *(f"a {word}" for word in words.values())])
    return [
        word
        for (number, word), ids in zip(words.items(), encoded, strict=True)
        if ids == [*before, number]
    ]


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the progress bar and the report that transformers prints while it loads weights."""
    from transformers.utils import logging

    had_bar = logging.is_progress_bar_enabled()
    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
