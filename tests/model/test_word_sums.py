"""Models like fastText's sum their words' rows, with a cache. The plain path is the reference."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fasttext_app import compat
from fasttext_app.config import Features
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tokens import split
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.io.memory import read_memory
from fasttext_app.model import word_cache
from fasttext_app.model.fasttext.convert import open_model
from fasttext_app.model.short_words import ShortWords
from fasttext_app.model.word_sums import LONGEST_TEXT
from fasttext_app.native import arrow
from fasttext_app.tasks.task import Rule

SHAPES = {
    "characters": {"dim": 19, "minn": 2, "maxn": 4},
    "word n-grams": {"dim": 5, "wordNgrams": 3},
    "word pairs, pruned": {"dim": 4, "wordNgrams": 2},
    "both, folded": {"dim": 40, "minn": 1, "maxn": 3, "wordNgrams": 2},
    "pruned": {"dim": 6, "minn": 2, "maxn": 4, "wordNgrams": 2, "loss": "hs"},
}
AWKWARD = [
    "",
    " ",
    "a </s> b",
    "__label__0 a",
    "a\0b",
    "</s>",
    "</s>a",
    "é" * 16,
    "é" * 16 + "a",
    "é" * 16 + "b",
]


def random_texts(count, seed):
    chance = random.Random(seed)
    sizes = [1, 2, 2, 3, 4, 7, 15, 30]
    words = ["".join(chance.choices("abcdé日", k=chance.choice(sizes))) for _ in range(count)]
    return [" ".join(chance.choices(words, k=chance.randrange(12))) for _ in range(count)]


@pytest.fixture(scope="module", params=SHAPES)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("word_sums")
    lines = (f"__label__{text.count('a') % 3} {text}\n" for text in random_texts(300, 0))
    (folder / "train.txt").write_text("".join(lines), "utf-8")
    settings = {"bucket": 4000, "epoch": 20, "lr": 1, "thread": 1, "verbose": 0}
    trained = compat.train_supervised(folder / "train.txt", **settings, **SHAPES[request.param])
    if request.param.endswith("pruned"):
        trained.quantize(cutoff=600, qnorm=True)
    trained.save_model(folder / "model.bin")
    return open_model(folder / "model.bin")[0]


def by_label(ranked):
    order = ranked.values.reshape(len(ranked), -1).argsort(axis=1)
    return np.take_along_axis(ranked.weights.reshape(order.shape), order, axis=1)


def probabilities(model, texts):
    (batch,) = read_memory(texts)
    return by_label(model.predict_cleaned(batch, Rule(-1, -np.inf)))


def test_the_sums_of_words_give_the_probabilities_of_ids(model):
    texts = [*random_texts(300, 0), *AWKWARD, "ab c " * LONGEST_TEXT, *random_texts(300, 1)]
    expected = model.probabilities(model.encoder.encode(arrow.strings(texts)))
    assert expected.std(axis=0).min() > 0.02
    for _ in ("missing", "kept"):
        np.testing.assert_allclose(probabilities(model, texts), expected, atol=2e-6)


@pytest.mark.parametrize("most_bytes", [20_000, word_cache.MAX_BYTES])
def test_no_bit_depends_on_the_cache_the_batch_or_the_threads(model, most_bytes, monkeypatch):
    texts = random_texts(600, 2) + AWKWARD
    expected = probabilities(replace(model), texts)
    monkeypatch.setattr(word_cache, "MAX_BYTES", most_bytes)
    shared = replace(model)

    def check(seed):
        chosen = random.Random(seed).choices(range(len(texts)), k=1 + seed)
        found = probabilities(shared, [texts[at] for at in chosen])
        np.testing.assert_array_equal(found, expected[chosen])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(60)))


WORDS = [
    "a",
    "ab",
    "é",
    "1234567",
    "12345678",
    "123456789",
    "</s>",
    "</s>a",
    "__label__a",
    "x" * 70,
]
SPACES = [" ", " ", "\0", "\t\r"]


@given(
    st.lists(st.sampled_from(WORDS), unique=True),
    st.lists(st.lists(st.sampled_from(WORDS + SPACES), max_size=40).map("".join), max_size=5),
    st.integers(1, 3),
)
@example(WORDS, random_texts(2000, 3) + ["a b " * 6000] * 2, 2)
def test_short_words_get_the_ids_that_the_encoder_gives(known, texts, word_ngrams):
    settings = Features(
        tokenizer="fasttext", word_ngrams=word_ngrams, char_ngrams=(0, 0), oov_buckets=0, buckets=97
    )
    encoder = Encoder(settings, Vocabulary(arrow.strings(known)))
    expected = encoder.encode_tokens(split(arrow.strings(texts), "fasttext").hashed())
    found = ShortWords(encoder).encode(arrow.strings(texts))
    assert found.values.tolist() == expected.values.tolist()
    assert found.offsets.tolist() == expected.offsets[:: encoder.stride].tolist()


def keep(cache, words):
    """A missing word's sum is its first byte. Returns those words, and the texts' sums."""
    found = cache.find(words)
    starts, stops = words.starts[found.firsts], words.stops[found.firsts]
    vectors = words.data[starts, None].astype(np.float32)
    sums, _ = cache.add_up(words, found, vectors, np.ones(len(vectors)))
    return arrow.substrings(words.data, starts, stops).to_pylist(), sums.ravel().tolist()


def tokens_of(*texts):
    padded = pa.array([*texts, " " * word_cache.LONGEST_WORD], pa.large_string())
    return split(padded, "spaces")


def test_a_word_is_summed_once():
    cache = word_cache.WordCache(1)
    assert keep(cache, tokens_of("a b a", "b"))[0] == ["a", "b"]
    assert keep(cache, tokens_of("b c", "a")) == (["c"], [98 + 99, 97, 0])


def test_words_that_differ_in_any_byte_are_kept_apart():
    cache = word_cache.WordCache(1)
    sizes = range(1, word_cache.LONGEST_WORD + 1)
    words = {"a" * at + "b" + "a" * (size - at - 1) for size in sizes for at in range(size)}
    for word in words:
        assert keep(cache, tokens_of(word))[0] == [word]
    assert keep(cache, tokens_of(*words)) == ([], [*(ord(word[0]) for word in words), 0])


def test_a_crowded_cache_keeps_only_words_that_repeat_and_a_full_one_forgets(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_BYTES", 10_000)
    cache = word_cache.WordCache(1)
    for number in range(200):
        keep(cache, tokens_of(f"word{number}"))
    assert keep(cache, tokens_of("word0 word199"))[0] == ["word199"]
    for number in range(200):
        keep(cache, tokens_of(f"twice{number} twice{number}"))
    assert keep(cache, tokens_of("word0 twice199"))[0] == ["word0"]
