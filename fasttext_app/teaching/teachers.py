"""The kinds of teacher. Each turns texts into vectors: embeddings, or a classifier's logits."""

import importlib.util
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fasttext_app.compat.vec import read_vec
from fasttext_app.config import Features, Runtime
from fasttext_app.embedding import lookup
from fasttext_app.engines.choice import gpu_present
from fasttext_app.errors import UserError, first_line, require
from fasttext_app.features.normalization import normalize
from fasttext_app.features.tokens import keys_of, tokenize
from fasttext_app.features.vocabulary import KeyIndex
from fasttext_app.loading import load_classifier
from fasttext_app.model.file import is_fasttext
from fasttext_app.model.vectors import unit, word_vectors
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.teaching.cache import OutputCache

_MAX_CHARACTERS = 10_000  # A transformer reads 512 tokens or so, and tokenizing more is wasted.
_TOKENS_A_BATCH = {"cpu": 2**11, "cuda": 2**15}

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
        return lookup(unit(vectors), Ragged(numbers, tokens.offsets), "mean")

    def words(self) -> list[str]:
        return [
            word.decode(errors="replace")
            for word in self._words.view(pa.large_binary()).to_pylist()
        ]


class Model2VecTeacher(Teacher):
    def __init__(self, folder: Path) -> None:
        library = require("model2vec", "A model2vec teacher")
        with _loading(folder):
            self._model = library.StaticModel.from_pretrained(str(folder))

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        advance(len(texts))
        return self._model.encode(texts, use_multiprocessing=False).astype(np.float32)

    def words(self) -> list[str]:
        return _whole_words(self._model.tokenizer)


class _Transformer(Teacher):
    """The model is loaded only if a text is not in the cache."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self._folder, self._runtime, self._cache = folder, runtime, OutputCache(folder)

    def outputs(self, texts: list[str], advance: Advance) -> Floats:
        return self._cache.outputs([text[:_MAX_CHARACTERS] for text in texts], self._run, advance)

    def _run(self, texts: list[str]) -> np.ndarray:
        """The texts are sorted by length."""
        import torch

        tokens = min(512, 4 + len(texts[-1]) // 4)
        usual = torch.get_num_threads()
        torch.set_num_threads(self._runtime.threads or usual)
        try:
            with torch.inference_mode():
                return self._forward(texts, _TOKENS_A_BATCH[self._device] // tokens)
        finally:
            torch.set_num_threads(usual)

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def _device(self) -> str:
        return self._runtime.device or ("cuda" if gpu_present() else "cpu")


class SentenceEncoder(_Transformer):
    def words(self) -> list[str]:
        if (path := self._folder / "tokenizer.json").exists():  # This needs no torch.
            with _loading(self._folder):
                return _whole_words(
                    require("tokenizers", "--teacher").Tokenizer.from_file(str(path))
                )
        return _whole_words(self._model.tokenizer.backend_tokenizer)

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        options = {"normalize_embeddings": True, "show_progress_bar": False}
        return self._model.encode(texts, batch_size=batch_size, **options)

    @cached_property
    def _model(self) -> Any:
        library = require("sentence_transformers", "--teacher", extra="teacher")
        with _loading(self._folder), _quiet():
            options = {"device": self._device, "trust_remote_code": False, "local_files_only": True}
            return library.SentenceTransformer(str(self._folder), **options)


class SequenceClassifier(_Transformer):
    def __init__(self, folder: Path, runtime: Runtime, config: dict[str, Any]) -> None:
        super().__init__(folder, runtime)
        names = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
        self.labels = tuple(str(names[number]) for number in sorted(names, key=int))
        self.multi_label = config.get("problem_type") == "multi_label_classification"

    def _forward(self, texts: list[str], batch_size: int) -> np.ndarray:
        (tokenizer, model), parts = self._model, []
        longest = min(tokenizer.model_max_length, 512)
        for start in range(0, len(texts), batch_size):
            options = {"padding": True, "truncation": True, "max_length": longest}
            inputs = tokenizer(texts[start : start + batch_size], return_tensors="pt", **options)
            parts.append(model(**inputs.to(self._device)).logits.float().cpu().numpy())
        return np.concatenate(parts)

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        library = require("transformers", "--teacher", extra="teacher")
        with _loading(self._folder), _quiet():
            tokenizer, model = (
                kind.from_pretrained(self._folder, trust_remote_code=False, local_files_only=True)
                for kind in (library.AutoTokenizer, library.AutoModelForSequenceClassification)
            )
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
    folder = path if path.is_dir() else _downloaded(name)
    with _loading(folder):
        config, modules = _json(folder / "config.json") or {}, _json(folder / "modules.json") or []
        _refuse_custom_code(folder, modules)
        is_static = any("StaticEmbedding" in module["type"] for module in modules)
        is_static |= config.get("model_type") == "model2vec"
    if not config and not modules:
        raise UserError(f"{name} has no config.json, so it is not a model. Check --teacher.")
    if is_static:
        return Model2VecTeacher(folder)
    if importlib.util.find_spec("sentence_transformers") is None:  # Importing it takes seconds.
        require("sentence_transformers", "--teacher", extra="teacher")
    if any(
        kind.endswith("ForSequenceClassification") for kind in config.get("architectures") or ()
    ):
        return SequenceClassifier(folder, runtime, config)
    return SentenceEncoder(folder, runtime)


def _downloaded(name: str) -> Path:
    """Only weights, configuration and tokenizers are fetched: never code."""
    if name.startswith((".", "/", "~")) or Path(name).suffix in (".vec", ".bin", ".ftz"):
        raise UserError(f"The teacher {name} does not exist. Check the path.")
    hub = require("huggingface_hub", "--teacher", extra="teacher")
    wanted = ["*.json", "*.txt", "*.model", "*.safetensors"]
    options = {"ignore_patterns": ["onnx/*", "openvino/*", "coreml/*"]}
    try:
        folder = Path(hub.snapshot_download(name, allow_patterns=wanted, **options))
        if not any(folder.rglob("*.safetensors")):
            hub.snapshot_download(name, allow_patterns=["*pytorch_model*.bin"], **options)
    except Exception as error:  # The hub's client and its HTTP library each have their own kinds.
        reason = first_line(error)
        raise UserError(
            f"The teacher {name} is not a folder here, and the Hugging Face hub did not give it "
            f"({reason}). Check the name and the network, or name a folder that holds the model."
        ) from error
    return folder


def _refuse_custom_code(folder: Path, modules: list[dict[str, Any]]) -> None:
    """sentence-transformers imports the classes that a model's files name."""
    for module in modules:
        config = _json(folder / module["path"] / "config.json") or {}
        activation = (
            str(config.get("activation_function", "torch.")) if module["path"] else "torch."
        )
        if not module["type"].startswith("sentence_transformers.") or not activation.startswith(
            "torch."
        ):
            raise UserError(
                f"The teacher in {folder} needs code of its own, which is never run. Name a model "
                "that sentence-transformers loads without trust_remote_code."
            )


def _whole_words(tokenizer: Any) -> list[str]:
    """The tokens that are a word by themselves, which a piece such as `##ing` is not."""
    numbers = range(tokenizer.get_vocab_size())
    spelled = (word.strip() for word in tokenizer.decode_batch([[number] for number in numbers]))
    pairs = [(number, word) for number, word in enumerate(spelled) if word.isalpha()]
    again = tokenizer.encode_batch([word for _, word in pairs], add_special_tokens=False)
    return [
        word for (number, word), own in zip(pairs, again, strict=True) if own.ids[:1] == [number]
    ]


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else None


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each library has its own kinds.
        reason = first_line(error)
        raise UserError(
            f"Cannot load the teacher in {folder}: {reason}. Download it again, or name another. "
            "Code that comes with a model is never run."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the progress bar that transformers draws while it loads weights."""
    from transformers.utils import logging

    was_on = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            logging.enable_progress_bar()
