"""Texts that differ by a number, a date, a name or a signature stay on one side of a split."""

import lzma
import uuid
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from fasttext_app.config import Config
from fasttext_app.data.near_copies import SKETCH_IDS, Sketcher, groups_of
from fasttext_app.data.sources import encode_like, training_dataset
from fasttext_app.data.splits import Stratifier, copies_of, folds, hold_out
from fasttext_app.io.memory import read_memory
from fasttext_app.ragged import Ragged, concatenate
from tests.helpers import TEST, TRAIN, dataset_of, examples_of, shared

TEXTS, LABELS = examples_of(TRAIN)
NAMES = [
    "Ada",
    "Bo",
    "Cyril",
    "Dara",
    "Emeka",
    "Fen",
    "Gita",
    "Hugo",
    "Ines",
    "Jun",
    "Kofi",
    "Lena",
]
FOOTER = "This message is meant for its addressee alone. If that is not you, please delete it."
VARIANTS = {
    "ticket": lambda text, random: f"{text} Ticket #{random.integers(10**6)}",
    "uuid": lambda text, random: f"{uuid.UUID(bytes=random.bytes(16))} {text}",
    "date": lambda text, random: f"2024-{random.integers(1, 13)}-{random.integers(1, 29)}: {text}",
    "name": lambda text, random: f"{text} Regards, {random.choice(NAMES)}",
    "footer": lambda text, random: f"{text} {random.integers(10**6)} {FOOTER}",
}


def five_times(texts, labels, kind):
    random = np.random.default_rng(0)
    copies = [VARIANTS[kind](text, random) for text in texts for _ in range(5)]
    return copies, np.repeat(labels, 5).tolist()


def public(name, count):
    with lzma.open(shared(f"{name}/train.txt.xz"), "rt", encoding="utf-8") as lines:
        rows = [next(lines).strip().split(" ", 1) for _ in range(count)]
    return [text for _, text in rows], [label.removeprefix("__label__") for label, _ in rows]


def marks(held, dataset, texts):
    return np.concatenate(
        [held.has(dataset.encoder.encode(b.texts), 3) for b in read_memory(texts)]
    )


def share_divided(held, dataset, texts):
    """Of the held-out texts, those that have a near copy on the other side."""
    sides = marks(held, dataset, texts).reshape(-1, 5)
    return sides[~sides.all(axis=1)].sum() / sides.sum()


@pytest.mark.parametrize("kind", VARIANTS)
def test_near_copies_stay_on_one_side_in_memory_and_on_disk(kind):
    texts, labels = five_times(TEXTS, LABELS, kind)
    found = []
    for budget in (2**40, 100_000):
        dataset = training_dataset(read_memory(texts, labels), Config.load(), budget)
        assert dataset.on_disk == (budget == 100_000)
        splits = [hold_out(dataset, 0.2, 0), *folds(dataset, 0)]
        assert np.mean([share_divided(held, dataset, texts) for held in splits]) < 0.03
        assert marks(splits[0], dataset, texts).mean() == pytest.approx(0.2, abs=0.04)
        found.append([held.keys.tolist() for held in splits])
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["zh_waimai", "imdb"])
def test_so_do_chinese_and_long_texts(name):
    texts, labels = five_times(*public(name, 150), "ticket")
    dataset = dataset_of(texts, labels)
    assert share_divided(hold_out(dataset, 0.3, 0), dataset, texts) == 0


def test_so_do_those_of_data_that_is_sampled_first(monkeypatch):
    monkeypatch.setattr("fasttext_app.data.splits._MAX_CANDIDATES", 600)
    texts, labels = five_times(TEXTS, LABELS, "ticket")
    dataset = dataset_of(texts, labels)
    assert share_divided(hold_out(dataset, 0.2, 0), dataset, texts) < 0.03


def test_a_footer_does_not_make_different_texts_one_group():
    texts, labels = public("banking77", 2000)
    positions = Stratifier.of(dataset_of([f"{t} {FOOTER}" for t in texts], labels), 0).positions
    sizes = Counter(positions.tolist())
    assert len(sizes) > 0.8 * len(texts) and max(sizes.values()) < 30


def test_one_template_for_each_label_can_still_be_split():
    texts = [f"{word} number {n}" for word in ("red order", "blue refund") for n in range(100)]
    dataset = dataset_of(texts, ["a"] * 100 + ["b"] * 100)
    assert [len(fold.keys) for fold in folds(dataset, 0)] == pytest.approx([40] * 5, abs=20)


def test_copies_of_validation_texts_are_found_whatever_their_number():
    random = np.random.default_rng(0)
    others, other_labels = examples_of(TEST)
    texts = [VARIANTS["ticket"](text, random) for text in TEXTS]
    valid = [*texts[:10], *(VARIANTS["ticket"](text, random) for text in TEXTS[10:20] + others)]
    dataset = dataset_of(texts, LABELS)
    source = read_memory(valid, LABELS[:20] + other_labels)
    validation = encode_like(source, dataset.encoder, dataset.label_names, 1)
    found = marks(copies_of(validation, dataset), dataset, texts)
    assert found[:20].all() and found[20:].mean() < 0.02


def test_sketches_match_a_plain_reference():
    texts = [f"{text} {n % 7} {TEXTS[n % 5] * (n % 3)}" for n, text in enumerate(TEXTS)]
    dataset = dataset_of(texts, LABELS)
    frequencies, words = dataset.frequencies, dataset.encoder.vocabulary.words.to_pylist()
    ids = concatenate([batch.ids for batch in dataset.batches()])
    rows = ids.to_lists()

    def is_masked(word):
        return frequencies[word] < 3 or (word < len(words) and words[word][0].isdigit())

    for sketch, own, pairs in zip(Sketcher(dataset)(ids).to_lists(), rows[::3], rows[1::3]):  # noqa: B905
        kept = {word for word in own if not is_masked(word)}
        whole = (p for n, p in enumerate(pairs) if not any(map(is_masked, own[n : n + 2])))
        kept |= {pair for pair in whole if frequencies[pair] > 1}
        levels = np.rint(127 * np.log(frequencies[[*kept]]) / np.log(len(texts))).clip(1, 126)
        masked = [115] * len(set(own) - kept)
        assert [code >> 24 for code in sketch] == sorted([*levels, *masked])[:SKETCH_IDS]


def test_groups_match_a_plain_reference():
    random = np.random.default_rng(0)
    families = (random.integers(1 << 24, 60 << 24, 12) for _ in range(30))
    codes = [{*random.choice(own, 11, replace=False).tolist()} for own in families for _ in "abc"]

    def weight(members):
        return sum(127 - (code >> 24) for code in members)

    expected = list(range(len(codes)))
    for (i, one), (j, other) in combinations(enumerate(codes), 2):
        if weight(one & other) >= 0.83 * weight(one | other):
            low, high = sorted((expected[i], expected[j]))
            expected = [low if group == high else group for group in expected]
    sketches = Ragged.from_lists([sorted(each) for each in codes])
    sketches = Ragged(sketches.values.astype(np.int32), sketches.offsets)
    assert 30 < len(set(expected)) < 90
    assert groups_of(sketches, np.arange(len(codes)), 0.83, 10).tolist() == expected
