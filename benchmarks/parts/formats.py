"""Other input formats, and SentencePiece."""

import pandas as pd

from benchmarks.harness import OURS, run
from benchmarks.parts.accuracy import trained
from benchmarks.sets.texts import examples


def formats(bench):
    """Tables as input"""
    model, published = bench.scratch / "model.safetensors", bench.data / "banking77"
    run(*OURS, "train", published / "train.csv", "--out", model)
    score = bench.accuracy(model, published / "test.csv")
    bench.check("banking77 as published, in CSV: P@1", score, at_least=91.3)

    lines = bench.split("imdb", "train")
    labels, texts = examples(lines)
    frame = pd.DataFrame({"label": [own[0] for own in labels], "text": texts})
    paths = [lines.with_suffix(suffix) for suffix in (".csv", ".jsonl", ".parquet")]
    frame.to_csv(paths[0], index=False)
    frame.to_json(paths[1], orient="records", lines=True)
    frame.to_parquet(paths[2])
    base, *times = bench.race(*([*OURS, "train", path, "--out", model] for path in (lines, *paths)))
    for path, seconds in zip(paths, times, strict=True):
        note = f"{seconds:.1f} s against {base:.1f} s"
        bench.target(f"imdb as {path.suffix}: time over lines", seconds / base, note)


def pieces(bench):
    """P@1 with the sentencepiece recipe"""
    for name, target in (("zh_waimai", 87.0), ("imdb", 89.5)):
        training, model, score = trained(bench, name, "--config", "sentencepiece")
        note = f"{training.seconds:.1f} s, {model.stat().st_size / 1e6:.1f} MB model"
        bench.check(name, score, at_least=target, note=note)
