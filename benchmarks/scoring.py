"""Scoring a corpus."""

import json
import shutil
from pathlib import Path

from benchmarks.accuracy import trained
from benchmarks.harness import OURS, run
from benchmarks.speed import WORKLOADS
from benchmarks.tables import verdicts
from benchmarks.texts import examples

LOOP = Path(__file__).with_name("scoring_peer.py")
SHARDS, COPIES = 10, 3  # Of imdb's test texts in each shard, which makes 1 GB in all.


def scoring(bench):
    """Peak memory of score"""
    model = trained(bench, "imdb")[1]
    texts = examples(bench.split("imdb", "test"))[1]
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    runs = []
    for times in (1, 10):
        shard = bench.scratch / f"corpus{times}.jsonl"
        with shard.open("w") as stream:
            stream.writelines([content] * times)
        runs.append(run(*OURS, "score", model, shard, "--out", bench.scratch / f"scored{times}"))
    rate = 10 * len(content) / 1e6 / runs[1].seconds
    note = f"{runs[1].peak_mb:.0f} MB at peak, {rate:.0f} MB of input a second"
    bench.check("imdb ×10 over imdb", runs[1].peak_mb / runs[0].peak_mb, at_most=1.2, note=note)


def scoring_speed(bench, peer_shards=SHARDS):
    """`score` on 1 GB of JSON Lines, beside a loop around fastText in two processes"""
    corpus, size = write_corpus(bench)
    two_labels = peer_model(bench, "B")
    lid, checks = bench.data / "models/lid.176.ftz", []
    for name, model, target in (("lid.176.ftz", lid, 10), ("B's .bin", two_labels, 5)):
        command = *OURS, "score", model, corpus, "--threads", 2, "--out"
        ours, our_labels = best_run(bench, command, 1 + bench.repeats)  # The first may compile.
        theirs, their_labels = peer_loop(bench, model, corpus, peer_shards)
        others = differences(our_labels, their_labels)
        times = theirs / ours.seconds
        note = f"{ours.seconds:.1f} s against {theirs:.1f} s for {size / 1e6:,.0f} MB"
        note += scaled(peer_shards)
        checks.append(bench.check(f"{name}: times as fast", times, at_least=target, note=note))
        checks.append(bench.check(f"{name}: other labels in a shard", others, at_most=0))
    busy = ours.cpu_seconds / ours.seconds
    checks.append(bench.check(f"{name}: cores busy", busy, at_least=1.85))
    checks += recipe_speed(bench, corpus, lid, two_labels, peer_shards)
    shutil.rmtree(corpus)
    return verdicts(checks)


def recipe_speed(bench, corpus, lid, two_labels, peer_shards):
    """Keep the English rows, then the positive ones, and give each a topic."""
    topics = peer_model(bench, "C")
    steps = [
        {"model": str(lid.resolve()), "prefix": "lang_", "label": "en", "keep_above": 0.65},
        {"model": str(two_labels.resolve()), "prefix": "tone_", "label": "pos", "keep_above": 0.5},
        {"model": str(topics.resolve())},
    ]
    recipe = bench.scratch / "steps.toml"
    tables = ([f"{key} = {json.dumps(value)}\n" for key, value in step.items()] for step in steps)
    recipe.write_text("".join("[[step]]\n" + "".join(table) for table in tables))
    command = *OURS, "score", "--recipe", recipe, corpus, "--threads", 2, "--out"
    ours, our_labels = best_run(bench, command, bench.repeats)
    theirs, their_labels = peer_loop(bench, recipe, corpus, peer_shards)
    others = differences(our_labels, their_labels)
    note = f"{ours.seconds:.1f} s against {theirs:.1f} s{scaled(peer_shards)}"
    times = theirs / ours.seconds
    kept = f"{len(our_labels):,} rows kept"
    return [
        bench.check("three models: times as fast", times, at_least=8, note=note),
        bench.check("three models: other rows or labels in a shard", others, at_most=0, note=kept),
    ]


def peer_model(bench, name):
    """fastText's model of a workload, unless an earlier part has left it."""
    model, workload = bench.scratch / f"{name}.bin", WORKLOADS[name]
    if not model.exists():
        train = bench.split(workload.data, "train")
        run(*bench.peer("train", train, model, workload.fasttext_settings()))
    return model


def peer_loop(bench, model, corpus, shards):
    """The loop's seconds for the whole corpus, and its first shard's labels.

    It reads only so many shards. Their time is scaled up, but not the time that it takes to start.
    """
    command = bench.peer_python, LOOP, model
    some = bench.scratch / "some"
    some.mkdir()
    start = run(*command, some, bench.scratch / "none").seconds
    (bench.scratch / "none").rmdir()
    for shard in range(shards):
        (some / f"{shard}.jsonl").symlink_to(corpus / f"{shard}.jsonl")
    timed, labels = best_run(bench, (*command, some), 1)
    shutil.rmtree(some)
    return start + (timed.seconds - start) * SHARDS / shards, labels


def scaled(shards):
    return "" if shards == SHARDS else f" (scaled from {shards} of {SHARDS} shards)"


def write_corpus(bench):
    """A folder of shards whose rows have an id, a text and a nested field, and its bytes."""
    folder, texts = bench.scratch / "corpus", examples(bench.split("imdb", "test"))[1]
    rows = (
        {"id": n, "text": text, "meta": {"source": "imdb", "words": len(text.split())}}
        for n, text in enumerate(texts * COPIES)
    )
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    folder.mkdir()
    for shard in range(SHARDS):
        (folder / f"{shard}.jsonl").write_bytes(content)
    return folder, SHARDS * len(content)


def best_run(bench, command, repeats):
    """The quickest run into a new folder, which ends the command, and its first shard's labels."""
    runs, out = [], bench.scratch / "scored"
    for _ in range(repeats):
        runs.append(run(*command, out))
        with (out / "0.jsonl").open("rb") as rows:
            labels = {
                row["id"]: row["label"].removeprefix("__label__") for row in map(json.loads, rows)
            }
        shutil.rmtree(out)
    return min(runs, key=lambda each: each.seconds), labels


def differences(ours, theirs):
    """The rows that only one side kept, or that have two labels."""
    return len({row for row, _ in ours.items() ^ theirs.items()})
