"""Scoring a corpus with fastText's models, beside a loop around fastText in two processes.

The large corpus is imdb's test texts 30 times over, as ten shards of JSON Lines. Nearly all of its
words are soon in our cache of words, so a second corpus has no text twice.
"""

import json
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import OURS, run
from benchmarks.parts.accuracy import default_model
from benchmarks.parts.speed import WORKLOADS, each_library
from benchmarks.sets.texts import examples, lines_of, write_lines

SHARDS = 10
COPIES = 3  # Of imdb's test texts in each shard, which makes 1 GB in all.
PEER_SHARDS = 4  # The large corpus's shards are alike, so the loop's time is scaled up from these.
FRESH_SETS = "imdb", "sib200_langid", "tib_subjects"
# GlotLID's shape. Only the shape matters, so it learns from a quarter of the lines.
WIDE = {"dim": 256, "minn": 2, "maxn": 5, "bucket": 1_000_000, "minCount": 250, "epoch": 1}


class Corpus(NamedTuple):
    folder: Path
    peer_shards: int  # How many of them the loop reads.

    @property
    def megabytes(self):
        return sum(path.stat().st_size for path in self.folder.iterdir()) / 1e6


def _shard(texts, source):
    """Each row has an id, a text and a nested field."""
    rows = (
        {"id": n, "text": text, "meta": {"source": source, "words": len(text.split())}}
        for n, text in enumerate(texts)
    )
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _write_shards(folder, shards):
    folder.mkdir()
    for number, content in enumerate(shards):
        (folder / f"{number}.jsonl").write_bytes(content)
    return folder


def repeated_corpus(bench):
    shard = _shard(examples(bench.split("imdb", "test"))[1] * COPIES, "imdb")
    return Corpus(_write_shards(bench.scratch / "corpus", [shard] * SHARDS), PEER_SHARDS)


def fresh_corpus(bench):
    paths = [bench.split(name, split) for name in FRESH_SETS for split in ("train", "test")]
    texts = list(dict.fromkeys(text for path in paths for text in examples(path)[1]))
    shards = (_shard(texts[start::SHARDS], "mixed") for start in range(SHARDS))
    return Corpus(_write_shards(bench.scratch / "fresh", shards), SHARDS)


def peer_model(bench, name):
    """fastText's model of a workload, unless an earlier part has left it."""
    model, workload = bench.scratch / f"{name}.bin", WORKLOADS[name]
    if not model.exists():
        train = bench.split(workload.data, "train")
        run(*bench.peer("train", train, model, workload.fasttext_settings()))
    return model


def write_recipe(bench, lid, two_labels, topics):
    """Keep the English rows, then the positive ones, and give each a topic."""
    steps = [
        {"model": str(lid.resolve()), "prefix": "lang_", "label": "en", "keep_above": 0.65},
        {"model": str(two_labels.resolve()), "prefix": "tone_", "label": "pos", "keep_above": 0.5},
        {"model": str(topics.resolve())},
    ]
    recipe = bench.scratch / "steps.toml"
    tables = ([f"{key} = {json.dumps(value)}\n" for key, value in step.items()] for step in steps)
    recipe.write_text("".join("[[step]]\n" + "".join(table) for table in tables))
    return recipe


def _scored(bench, *command):
    """The quickest run into a new folder, which ends the command, and its first shard's labels."""
    out = bench.scratch / "scored"
    best = bench.best(*command, out, before=lambda: shutil.rmtree(out, ignore_errors=True))
    rows = map(json.loads, lines_of(out / "0.jsonl"))
    labels = {row["id"]: row["label"].removeprefix("__label__") for row in rows}
    shutil.rmtree(out)
    return best, labels


def _loop(bench, model, corpus, library):
    """The loop's seconds for the whole corpus, and its first shard's labels.

    The time of the shards that it reads is scaled up, but not the time that it takes to start.
    """
    command = bench.peer(model, name=library, module="scoring_loop")
    shards = [corpus.folder / f"{number}.jsonl" for number in range(corpus.peer_shards)]
    start = min(run(*command, bench.scratch / "empty").seconds for _ in range(2))
    timed, labels = _scored(bench, *command, *shards)
    return start + (timed.seconds - start) * SHARDS / len(shards), labels


def contest(bench, name, model, corpus, with_forks=False):
    """The seconds of each side, and the first shard's rows that differ from fastText's."""
    given = ["--recipe", model] if model.suffix == ".toml" else [model]
    ours, our_labels = _scored(
        bench, *OURS, "score", *given, corpus.folder, "--threads", 2, "--out"
    )
    if with_forks:
        loops = each_library(lambda library: _loop(bench, model, corpus, library))
    else:
        loops = {"fasttext": _loop(bench, model, corpus, "fasttext")}
    seconds = {"ours": ours.seconds} | {library: own[0] for library, own in loops.items()}
    print(f"  {name}: {'; '.join(f'{who} {own:.1f} s' for who, own in seconds.items())}")
    differing = {row for row, _ in our_labels.items() ^ loops["fasttext"][1].items()}
    return {
        "mb": corpus.megabytes,
        "seconds": seconds,
        "cores_busy": ours.cpu_seconds / ours.seconds,
        "differing_rows": len(differing),
    }


def scoring(bench):
    """`score` on JSON Lines, beside a loop around fastText in two processes"""
    lid = bench.data / "models/lid.176.ftz"
    two_labels = peer_model(bench, "B")
    recipe = write_recipe(bench, lid, two_labels, peer_model(bench, "C"))
    corpus = repeated_corpus(bench)
    results = {}
    for name, model in (("lid.176.ftz", lid), ("B's .bin", two_labels), ("three models", recipe)):
        results[name] = own = contest(bench, name, model, corpus, with_forks=model == lid)
        bench.target(f"{name}: times as fast", own["seconds"]["fasttext"] / own["seconds"]["ours"])
        bench.check(f"{name}: other rows or labels in a shard", own["differing_rows"], at_most=0)
    bench.target("B's .bin: cores busy", results["B's .bin"]["cores_busy"])
    shutil.rmtree(corpus.folder)
    return results | {"fresh": contest(bench, "lid.176.ftz, fresh text", lid, fresh_corpus(bench))}


def wide_identifier(bench):
    """A model of GlotLID's shape labels sib200_langid's test texts as one list, in Python

    Each language is split ten ways by a hash of the text, which gives about 2,000 labels.
    """
    pairs = (line.split(" ", 1) for line in lines_of(bench.split("sib200_langid", "train"))[::4])
    lines = (f"{label}_{zlib.crc32(text.encode()) % 10} {text}" for label, text in pairs)
    train, model = write_lines(bench.scratch / "wide.txt", lines), bench.scratch / "wide.bin"
    run(*bench.peer("train", train, model, json.dumps({**WIDE, "thread": 12})))
    test = bench.split("sib200_langid", "test")
    job = "bulk", model, test, "process_time"

    def cpu_seconds(command):
        return float(bench.best(*command, *job).output)

    seconds = {"ours": cpu_seconds([*bench.program("either"), "fasttext_app.compat"])}
    seconds |= each_library(lambda name: cpu_seconds(bench.peer(name=name, module="either")))
    model.unlink()
    note = ", ".join(f"{who} {own:.1f} s" for who, own in seconds.items())
    bench.target("times as fast, by CPU time", seconds["fasttext"] / seconds["ours"], note)
    return {"mb": test.stat().st_size / 1e6, "seconds": seconds}


def scoring_memory(bench):
    """The peak memory of `score` on one shard, and on one that is ten times as large"""
    model = default_model(bench, "imdb")
    texts = examples(bench.split("imdb", "test"))[1]
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    peaks = []
    for times in (1, 10):
        shard = bench.scratch / f"corpus{times}.jsonl"
        with shard.open("w") as stream:
            stream.writelines([content] * times)
        peaks.append(_peak(bench, model, shard))
    bench.check("imdb ×10 over imdb", peaks[1] / peaks[0], at_most=1.2, note=f"{peaks[1]:.0f} MB")


def _peak(bench, model, shard):
    out = bench.scratch / "scored"
    command = *OURS, "score", model, shard, "--out", out
    return bench.best(*command, before=lambda: shutil.rmtree(out, ignore_errors=True)).peak_mb
