"""A damaged file gives the right answer or a `UserError`. With no checksum, any finite one will do.

`FUZZ_ROUNDS` multiplies the number of damaged copies, and `FUZZ_SEED` chooses others.
"""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
import pytest
import safetensors.numpy
from tfrecord import TFRecordWriter

import fasttext_app
from fasttext_app import UserError, compat
from fasttext_app.config import RECIPES, Config
from fasttext_app.io.tfrecord import FOOTER, HEADER, read_framed
from fasttext_app.model.fasttext.vec import read_vec
from fasttext_app.native.crc import crc32c
from tests.fuzz.mutations import in_arrays, in_bytes, in_container, in_json, resealed
from tests.helpers import FIXTURES, TRAIN, examples_of

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 1)), os.environ.get("FUZZ_SEED", "0")
TEXTS = examples_of(TRAIN)[0][::16]
MODELS = [
    "calibrated-v2.safetensors",
    "columns-v4/model-v4.safetensors",
    "compressed-v3.safetensors",
    "pruned-hs-v2.safetensors",
    "two-tables-v1.safetensors",
]


def fuzz(path, mutate, answer, copies, exact):
    """`answer` reads `path`. It returns a list of names and arrays, which must be finite."""
    original, right, refused = path.read_bytes(), answer(), 0
    for number in range(copies * ROUNDS):
        path.unlink()  # An earlier copy may still be mapped.
        path.write_bytes(mutate(Random(f"{SEED} {path.name} {number}"), original))
        try:
            found = answer()
            assert all(np.isfinite(part).all() for part in found if isinstance(part, np.ndarray))
            np.testing.assert_equal(found, right if exact else found)
        except UserError:
            refused += 1
        except BaseException as error:
            error.add_note(f"{path} is copy {number} of seed {SEED}.")
            raise
    assert refused


def answers(model):
    """Every way of scoring: a list, one text, vectors, and an explanation."""
    predictions = [*model.predict(TEXTS, k=1), *(model.predict(text, k=1) for text in TEXTS[:3])]
    assert all(prediction.labels for prediction in predictions)
    found = [[each.labels for each in model.predict(TEXTS)], json.dumps(model.info())]
    found += [np.array([each.probability for each in predictions]), model.probabilities(TEXTS)]
    if model.info()["settings"]["loss"] != "hs":
        found.append(np.array([token.contribution for token in model.explain(TEXTS[0]).tokens]))
    "".join([*model.labels, *model.info()["text_columns"]]).encode()
    return [*found, model.embed(TEXTS)]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("mutate", "verify"),
    [(in_bytes, True), (in_container, True), (in_bytes, False), (in_container, False)],
)
def test_models(name, mutate, verify, tmp_path):
    path = shutil.copyfile(FIXTURES / name, tmp_path / "model")
    fuzz(path, mutate, lambda: answers(fasttext_app.load(path, verify=verify)), 20, exact=verify)


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classic")
    settings = {"bucket": 300, "wordNgrams": 2, "minCount": 3, "thread": 1, "verbose": 0}
    compat.train_supervised(TRAIN, dim=16, loss="hs", **settings).save_model(folder / "folded.bin")
    model = compat.train_supervised(TRAIN, dim=4, loss="ova", **settings)
    model.save_model(folder / "plain.bin")
    fasttext_app.load(folder / "plain.bin").export(folder / "words.vec")
    model.quantize(qnorm=True, cutoff=300)
    model.save_model(folder / "pruned.ftz")
    return folder


@pytest.mark.parametrize("name", ["folded.bin", "plain.bin", "pruned.ftz"])
@pytest.mark.parametrize("verify", [True, False])
def test_fasttexts_models(classic, name, verify, tmp_path):
    path = shutil.copyfile(classic / name, tmp_path / name)

    def answer():
        found = answers(fasttext_app.load(path, verify=verify))
        return [*found, *compat.load_model(path).predict(TEXTS, 2, 0, "replace")[1]]

    fuzz(path, in_bytes, answer, 25, exact=False)


@pytest.mark.parametrize("width", [None, 4])
def test_word_vectors(classic, width, tmp_path):
    path = shutil.copyfile(classic / "words.vec", tmp_path / "words.vec")

    def answer():
        words, vectors = read_vec(path, width)
        assert len(words) == len(vectors) and vectors.shape[1]
        return [vectors]

    fuzz(path, in_bytes, answer, 50, exact=False)


def trained_on(folder):
    model = fasttext_app.train(folder, threads=1, epochs=1)
    return [model.labels, model.probabilities(TEXTS), json.dumps(model.info())]


@pytest.fixture
def folder(tmp_path):
    fasttext_app.prepare(TRAIN, out=tmp_path / "folder", buckets=500, char_ngrams=0)
    return tmp_path / "folder"


@pytest.mark.parametrize(
    ("name", "mutate"),
    [
        ("manifest.json", in_bytes),
        ("manifest.json", in_json),
        ("part-00000-of-00001.tfrecord", in_bytes),
        ("vocabulary.txt", in_bytes),
        ("labels.txt", in_bytes),
        ("frequencies.safetensors", in_bytes),
    ],
)
def test_prepared_folders(folder, name, mutate):
    fuzz(folder / name, mutate, lambda: trained_on(folder), 30, exact=True)


@pytest.mark.parametrize("mutate", [in_bytes, in_json])
def test_a_manifest_with_no_checksum(mutate, tmp_path):
    folder = shutil.copytree(FIXTURES / "prepared-v1", tmp_path / "folder")
    fuzz(folder / "manifest.json", mutate, lambda: trained_on(folder), 30, exact=False)


def test_records_whose_checksums_are_right(folder):
    path = folder / "part-00000-of-00001.tfrecord"
    with path.open("rb") as stream:
        ((data, bounds, _),) = read_framed(stream)

    def in_a_record(random, content):
        start, stop = random.choice(list(pairwise(bounds)))
        payload = in_bytes(random, data[start + HEADER : stop - FOOTER].tobytes())
        parts = len(payload).to_bytes(8, "little"), payload
        framed = b"".join(part + TFRecordWriter.masked_crc(part) for part in parts)
        return content[:start] + framed + content[stop:]

    fuzz(path, in_a_record, lambda: trained_on(folder), 30, exact=False)


def test_frequencies_whose_checksum_is_right(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["checksum"]

    def in_the_counts(random, content):
        content = safetensors.numpy.save(in_arrays(random, safetensors.numpy.load(content)))
        checksum = crc32c(np.frombuffer(content, np.uint8), 0)
        manifest["checksums"]["frequencies.safetensors"] = checksum
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return content

    path = folder / "frequencies.safetensors"
    fuzz(path, in_the_counts, lambda: trained_on(folder), 20, exact=False)


@pytest.mark.parametrize("mutate", [in_bytes, in_container, resealed])
def test_checkpoints(folder, mutate, tmp_path):
    settings = {"threads": 1, "epochs": 3, "valid": 0.2, "checkpoint_seconds": 0}
    saved, resumed = tmp_path / "saved", tmp_path / "resumed"

    def stop(report):
        if report.epoch == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fasttext_app.train(folder, checkpoint=saved, progress=stop, **settings)

    def answer():
        shutil.copytree(saved, resumed, dirs_exist_ok=True)
        return [fasttext_app.train(folder, checkpoint=resumed, **settings).probabilities(TEXTS)]

    fuzz(saved / "checkpoint.safetensors", mutate, answer, 25, exact=mutate is not resealed)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["job.json", "done/a.jsonl.json"])
@pytest.mark.parametrize("mutate", [in_bytes, in_json])
def test_scoring_records(version, name, mutate, tmp_path):
    """One of the job's two shards is done. Version 1 has no checksums."""
    job = shutil.copytree(FIXTURES / f"score-v{version}", tmp_path / "job")
    for shard in job.glob("*/*.jsonl"):
        os.utime(shard, ns=(0, 0))
    options = {"label": "delivery", "keep_top": 0.5, "by_line": version == 2, "threads": 1}

    def answer():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        out = shutil.copytree(job / "out", tmp_path / "out")
        counts = fasttext_app.score(FIXTURES / "model-v1.safetensors", job / "in", out, **options)
        return [counts, *map(Path.read_text, sorted(out.glob("*.jsonl")))]

    fuzz(job / "out/.score" / name, mutate, answer, 15, exact=version > 1)


def test_configs(tmp_path):
    path = shutil.copyfile(RECIPES / "fasttext.toml", tmp_path / "settings.toml")
    fuzz(path, in_bytes, lambda: [Config.load(path).to_toml()], 100, exact=False)
