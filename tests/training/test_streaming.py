import logging
import os
import subprocess
import time
import tracemalloc
import weakref
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fasttext_app
from fasttext_app import UserError
from fasttext_app.config import Config
from fasttext_app.data.dataset import DatasetWriter, Segment, slice_segments
from fasttext_app.data.shuffle import Shuffler, Texts
from fasttext_app.data.sources import encode_like, open_source
from fasttext_app.io.options import ReadOptions
from fasttext_app.native import arrow
from fasttext_app.native.memory import machine_bytes
from fasttext_app.ragged import Ragged
from fasttext_app.tasks.targets import Labels
from fasttext_app.training.calibration.fit import calibrated
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.loader import Collator, StreamingLoader
from fasttext_app.training.problem import Problem
from tests.helpers import APP, TEST, TRAIN, classifier_of, examples_of, unpacked

TINY = "1MB"


def shuffled(sizes, room):
    shuffler, start = Shuffler(room, 0), 0
    for size in sizes:
        numbers, start = np.arange(start, start + size), start + size
        labels = Labels(Ragged(numbers, range(size + 1)))
        shuffler.add(Texts(arrow.strings([*map(str, numbers)]), labels))
    batches = [batch() for batch in shuffler.shuffled()]
    texts = [int(text) for batch in batches for text in batch.strings.to_pylist()]
    assert texts == [label for batch in batches for label in batch.targets.values]
    return texts


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 3000))
def test_shuffling_keeps_every_text_with_its_label(sizes, room):
    assert sorted(shuffled(sizes, room)) == list(range(sum(sizes)))


def test_every_stretch_of_a_spilled_shuffle_comes_from_all_over():
    tenths = np.array(shuffled([100] * 200, 40_000)).reshape(20, -1) // 2000
    counts = np.array([np.bincount(stretch, minlength=10) for stretch in tenths])
    assert counts.min() > 55 and counts.max() < 145  # 100 are due.


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))), *[st.integers(0, 20)] * 2)
def test_cutting_segments_is_slicing_their_examples(shapes, start, stop):
    def listed(segments):
        return [(name, n) for name, first, last in segments for n in range(first, last)]

    segments = [Segment(name, first, first + size) for name, (first, size) in enumerate(shapes)]
    assert listed(slice_segments(segments, start, stop)) == listed(segments)[start:stop]


@pytest.mark.parametrize("from_folder", [False, True])
def test_a_streamed_epoch_has_each_held_example_once(prepared, from_folder):
    def epoch(number, seen=0, **settings):
        job = TrainingJob(Config.load(**settings))
        data = open_source([prepared if from_folder else TRAIN], ReadOptions())
        loader = Problem(job.read(data), job).loader
        assert isinstance(loader, StreamingLoader) == bool(settings)
        return [
            (*examples.bags[0].to_lists()[n], *examples.labels.to_lists()[n])
            for examples, order in loader.buffers(number, seen, [0])
            for n in order
        ]

    first = epoch(1, memory=TINY)
    assert Counter(first) == Counter(epoch(1)) and first != epoch(2, memory=TINY)
    assert epoch(1, 101, memory=TINY) == first[101:]


@pytest.mark.parametrize("from_folder", [False, True])
@pytest.mark.parametrize("disk", ["roomy", "small", "filling"])
def test_ids_are_weighed_once_if_the_disk_has_room(monkeypatch, prepared, from_folder, disk):
    job = TrainingJob(Config.load(memory=TINY))
    dataset = job.read(open_source([prepared if from_folder else TRAIN], ReadOptions()))
    if disk == "small":
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    if disk == "filling":
        unwritable = partial(Path(os.devnull).open, "rb", buffering=0)
        monkeypatch.setattr("tempfile.TemporaryFile", lambda *_, **__: unwritable())
    problem = Problem(dataset, job)
    loader = problem.loader
    plain = StreamingLoader(list(dataset.segments), problem.collate, loader.buffer_size, 1)
    weighed = []
    collate = Collator.__call__

    def counted(self, batch):
        weighed.append(len(batch))
        return collate(self, batch)

    monkeypatch.setattr(Collator, "__call__", counted)

    def epoch(loader, *place):
        buffers = loader.buffers(*place, [0])
        return [(e.bags[0].to_lists(), e.bags[0].weights.tolist(), list(o)) for e, o in buffers]

    for place in ((1, 101), (2, 0), (3, 0)):  # It starts as a resumed run does.
        expected = epoch(plain, *place)
        weighed.clear()
        assert epoch(loader, *place) == expected
    assert sum(weighed) == (0 if disk == "roomy" else len(loader))


def test_the_ids_are_freed_as_they_are_weighted_unless_the_data_set_is_kept():
    job = TrainingJob(Config.load())
    dataset = job.read(open_source([TRAIN], ReadOptions()))
    count = len(Problem(dataset, job).loader)
    assert sum(map(len, dataset.batches())) == count

    readers = [weakref.ref(segment.read) for segment in dataset.segments]
    problem = Problem(dataset, job)
    del dataset
    assert len(problem.loader) == count
    assert readers and not any(reader() for reader in readers)


def test_a_sorted_file_streams_to_the_accuracy_of_one_in_memory(tmp_path, caplog):
    train, test = (unpacked(f"banking77/{split}.txt", tmp_path) for split in ("train", "test"))
    train.write_bytes(b"".join(sorted(train.read_bytes().splitlines(keepends=True))))
    fasttext_app.prepare(train, out=tmp_path / "folder", memory="8MB", shards=2)
    for data in (train, tmp_path / "folder"):
        caplog.clear()
        with caplog.at_level(logging.INFO, "fasttext_app"):
            assert fasttext_app.train(data, memory="16MB").evaluate(test).precision_at_k > 0.915
        assert "Streaming from disk" in caplog.text


def test_streaming_is_chosen_when_the_machine_is_too_small(monkeypatch, caplog):
    monkeypatch.setattr("fasttext_app.native.memory.machine_bytes", lambda: 2_000_000)
    with caplog.at_level(logging.INFO, "fasttext_app"):
        fasttext_app.train(TRAIN)
    assert "Streaming from disk" in caplog.text


def test_a_containers_limit_is_the_machines_memory(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert machine_bytes(tmp_path) > 2**28
    (tmp_path / "memory.max").write_text("12345\n")
    assert machine_bytes(tmp_path) == 12345


@pytest.mark.parametrize(
    "settings",
    [
        {"valid": 0.1, "refit": True},
        {"valid": TEST, "refit": True},
        {"loss": "hs", "epochs": 20},
        {"engine": "torch", "batch_size": 4},
        {"tokenizer": "sentencepiece", "vocab_size": 500, "ngram_dim": 8},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_ways_of_training_stream_too(settings, monkeypatch):
    monkeypatch.setattr("fasttext_app.data.sources._REPLAY_BYTES", 0)
    assert fasttext_app.train(TRAIN, memory=TINY, **settings).evaluate(TRAIN).precision_at_k > 0.85


def test_example_weights_survive_the_shuffle():
    table = pa.table({"text": ["same"] * 4000, "label": ["a", "b"] * 2000, "w": [1, 3] * 2000})
    model = fasttext_app.train(table, weight_column="w", memory=TINY, margin=False)
    assert model.probabilities(["same"])[0, 1] == pytest.approx(0.75, abs=0.07)


def test_streamed_data_gets_the_same_report_and_can_be_refitted(prepared, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "fasttext_app"):
        for memory in (TINY, None):
            fasttext_app.train(TRAIN, memory=memory, valid=0.25, report=tmp_path / "r.html")
            assert "Measured on 64 texts" in (tmp_path / "r.html").read_text("utf-8")
        caplog.clear()
        model = fasttext_app.train(prepared, memory=TINY, valid=TEST, refit=True)
    refit = caplog.text.split("Training again")[1]
    assert f"{256 + len(examples_of(TEST)[0])} examples," in refit and "Streaming" in refit
    assert model.evaluate(TEST).precision_at_k > 0.95


def test_a_bare_number_is_not_taken_for_bytes():
    with pytest.raises(UserError, match="memory must be a size of 1MB or more"):
        fasttext_app.train(TRAIN, memory=4)


def test_a_missing_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(UserError, match=r"working data in .*gone.*TMPDIR"):
        fasttext_app.train(TRAIN, memory=TINY)


def test_the_next_prepare_clears_what_a_killed_one_left(tmp_path):
    command = [*APP, "prepare", "-", "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not any(tmp_path.glob("*/new")):
            time.sleep(0.02)
        process.kill()
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    fasttext_app.prepare(*examples_of(TRAIN), out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_calibrating_on_disk_never_holds_all_the_ids(model):
    model = classifier_of(model)
    source = open_source([TRAIN], ReadOptions())
    batch = next(encode_like(source, model.encoder, model.labels, 1).batches())
    writer = DatasetWriter(model.encoder, on_disk=True)
    validation = writer.dataset([writer.add(batch) for _ in range(100)], model.labels)
    assert calibrated(model, validation).calibration.examples == 100 * len(batch)
    tracemalloc.start()
    calibrated(model, validation)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * batch.ids.values.nbytes / 2
