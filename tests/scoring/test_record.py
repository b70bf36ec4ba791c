import json
import os
import random
import shutil
from contextlib import suppress

import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import FIXTURES
from tests.scoring.corpus import NAMES, contents, read

MODEL = FIXTURES / "model-v1.safetensors"


@pytest.mark.parametrize("change", [lambda old: b"", lambda old: old[:-9], bytes.upper])
def test_a_finished_shard_that_has_changed_is_scored_again(score, out, caplog, change):
    counts, written, others = score(), contents(out), (out / NAMES[-1]).stat().st_ino
    (out / NAMES[0]).write_bytes(change(written[NAMES[0]]))
    assert score() == score() == counts and contents(out) == written
    (warning,) = caplog.messages
    assert f"{NAMES[0]} has changed" in warning and (out / NAMES[-1]).stat().st_ino == others


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path):
    """A job of each version with one of its two shards done, and a call that finishes it."""
    job = shutil.copytree(FIXTURES / f"score-v{request.param}", tmp_path / "job")
    for shard in job.glob("*/*.jsonl"):
        os.utime(shard, ns=(0, 0))

    def finish():
        (job / "out/b.jsonl").unlink(missing_ok=True)
        options = {"label": "delivery", "keep_top": 0.5, "by_line": request.param == 2}
        counts = fasttext_app.score(MODEL, job / "in", job / "out", threads=1, **options)
        return counts, contents(job / "out")

    return job / "out", finish


def test_either_version_notices_an_emptied_shard(stored):
    out, finish = stored
    counts, written = finish()
    (out / "a.jsonl").write_bytes(b"")
    assert finish()[0] == counts
    assert (out / "a.jsonl").read_bytes().count(b"\n") == written["a.jsonl"].count(b"\n") > 0


def test_a_stored_recipe_carries_on(tmp_path):
    """Row 12 is like row 10, but is over the cap."""
    job = shutil.copytree(FIXTURES / "score-v3", tmp_path / "job")
    for shard in job.glob("*/*.jsonl"):
        os.utime(shard, ns=(0, 0))
    folders = {"inputs": job / "in", "out": job / "out", "dropped": job / "dropped"}
    counts = fasttext_app.score(recipe=FIXTURES / "score-v3/steps.toml", **folders)
    assert [(step.kept, step.dropped) for step in counts.steps] == [(10, 2), (3, 7)]
    assert (counts.steps[1].groups["delivery"].kept, counts.steps[0].groups["bug"].dropped) == (
        2,
        2,
    )
    assert [row["id"] for row in read(job / "out/b.jsonl")] == [10]
    assert not (job / "out/a.jsonl").stat().st_mtime


def damaged_copies(source):
    record, chance = json.loads(source), random.Random(0)
    yield from (b"", b"null", b"[]", b"[" * 100_000, b'{"a":' * 100_000)
    for key in record:
        yield source.replace(f'"{key}"'.encode(), b'"renamed"')
        for value in (None, "1", [], {}, 10**400, float("nan")):
            yield json.dumps({**record, key: value}).encode()
    for at in chance.sample(range(len(source)), 20):
        yield source[:at] + bytes([source[at] ^ 1 << chance.randrange(8)]) + source[at + 1 :]


@pytest.mark.parametrize("name", ["job.json", "done/a.jsonl.json"])
def test_a_damaged_record_is_refused_or_gives_the_right_answer(stored, name):
    out, finish = stored
    right, file = finish(), out / ".score" / name
    source = file.read_bytes()
    for copy in damaged_copies(source):
        file.write_bytes(copy)
        with suppress(UserError):
            found = finish()
            assert found == right or b"checksum" not in source, copy
