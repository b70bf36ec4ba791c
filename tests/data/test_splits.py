import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fasttext_app import Ragged
from fasttext_app.config import Config
from fasttext_app.data import splits
from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset, Segment, read_segments, slice_segments
from fasttext_app.data.sources import training_dataset
from fasttext_app.data.splits import Stratifier, dataset_keys, hold_out, row_keys
from fasttext_app.io.memory import read_memory
from fasttext_app.tasks.targets import Labels
from tests.helpers import TRAIN, dataset_of, examples_of

TEXTS, LABELS = examples_of(TRAIN)


def recounted(dataset):
    return EncodedDataset.from_batches(dataset.encoder, dataset.label_names, dataset.batches(), 1)


@given(st.lists(st.tuples(st.sampled_from("abcdefghij"), st.sets(st.integers(0, 4), min_size=1))))
def test_a_split_keeps_copies_together_and_every_label_in_training(rows):
    assume(len({label for _, labels in rows for label in labels}) > 1)
    texts = [text.upper() if number % 2 else text for number, (text, _) in enumerate(rows)]
    names = [sorted(map("L{}".format, labels)) for _, labels in rows]
    dataset = dataset_of(texts, names, buckets=10_007)
    rest, held = dataset.split(Stratifier.of(dataset, 0).between(0, 0.5).marks, 1)
    assert len(rest) + len(held) == len(rows)
    assert not len(held) or not np.isin(dataset_keys(held), dataset_keys(rest)).any()
    counted = recounted(rest)
    assert counted.stats.label_counts.all()
    assert (rest.stats.label_counts == counted.stats.label_counts).all()
    assert (rest.frequencies == counted.frequencies).all()
    assert (rest.extended(held).frequencies == dataset.frequencies).all()


def test_a_split_takes_its_share_of_each_label():
    unlike = [f"first{n} second{n}" for n in range(len(LABELS))]  # Near copies move together.
    dataset = dataset_of(unlike, LABELS)
    _, held = dataset.split(hold_out(dataset, 0.25, 0).marks, 1)
    assert held.stats.label_counts.tolist() == [8] * 8


@pytest.mark.parametrize("candidates", [splits.MAX_HELD_OUT, 200])
def test_a_split_does_not_depend_on_memory(monkeypatch, candidates):
    monkeypatch.setattr(splits, "_MAX_CANDIDATES", candidates)
    texts, labels = TEXTS + TEXTS[:40], LABELS + LABELS[100:140]  # Some copies conflict.
    found = []
    for budget in (2**40, 10_000):
        dataset = training_dataset(read_memory(texts, labels), Config.load(), budget)
        assert dataset.on_disk == (budget == 10_000)
        rest, held = dataset.split(hold_out(dataset, 0.2, 1).marks, 2)
        found.append((sorted(dataset_keys(held)), sorted(dataset_keys(rest)), held.fingerprint))
        assert len(held) == pytest.approx(0.2 * len(texts), abs=12)
    assert found[0] == found[1]


@given(st.lists(st.booleans(), max_size=30), st.integers(1, 7), *[st.integers(0, 30)] * 2)
def test_a_segment_without_some_rows_slices_as_a_list_does(dropped, size, start, stop):
    count = len(dropped) + 3
    batch = EncodedBatch(
        Ragged([], [0] * (3 * count + 1)), Labels(Ragged([*range(count)], range(count + 1)))
    )

    def read(first, last):
        return (batch.slice(at, min(at + size, last)) for at in range(first, last, size))

    segment = Segment(read, 3, count).without(np.flatnonzero(dropped))
    batches = read_segments(slice_segments([segment], start, stop))
    kept = [number for number, drop in enumerate(dropped, 3) if not drop]
    assert [number for each in batches for number in each.targets.values] == kept[start:stop]


@given(st.lists(st.lists(st.integers(0, 2**31 - 1), max_size=5), max_size=6))
def test_keys_match_a_plain_reference(rows):
    def mixed(value):
        value = (value + 1) * 0x9E3779B97F4A7C15 % 2**64
        value = (value ^ value >> 32) * 0xD6E8FEB86659FD93 % 2**64
        return value ^ value >> 32

    ragged = Ragged.from_lists(rows)
    keys = row_keys(Ragged(ragged.values.astype(np.int32), ragged.offsets))
    assert keys.tolist() == [sum(map(mixed, row)) % 2**64 for row in rows]
