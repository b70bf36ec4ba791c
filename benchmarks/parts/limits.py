"""What verifying costs, and the memory and time that extreme texts and settings take."""

import base64
import json
import random
import sys

from benchmarks.harness import OURS, ROOT, Failed, run
from benchmarks.sets.texts import examples, lines_of, write_lines

SAMPLE = ROOT / "data/sample/train.txt"
MOST_MB = 400
MANY_BUCKETS = 100_000_000

# The first two print their figures, which leave out a first call that loads the kernels.
LOADING = """
import re, sys, timeit, fasttext_app
small, large, verify = *sys.argv[1:3], sys.argv[3] == "True"
def private_mb():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
fasttext_app.load(small)
before, model = private_mb(), fasttext_app.load(large, verify=verify)
private = private_mb() - before
print([min(timeit.repeat(lambda: fasttext_app.load(large, verify=verify), number=1)), private])
"""
CALLING = """
import sys, time, fasttext_app
call = getattr(fasttext_app.load(sys.argv[1]), sys.argv[2])
text = open(sys.argv[3], encoding="utf-8").read()
call("é" * 20_000)
start = time.perf_counter()
call(text)
print(time.perf_counter() - start)
"""
REFUSED = """
from fasttext_app.cli import main
try:
    main()
except SystemExit as end:
    print(end)
"""


def limits(bench):
    """Verifying, very long texts and many buckets"""
    model = bench.scratch / "short-texts.safetensors"
    warm_up(bench, model)
    plain = run(*OURS, "train", bench.split("banking77", "train"), "--out", model)
    words = " ".join(examples(bench.split("imdb", "train"))[1]).encode()
    verifying(bench)
    long_texts(bench, model, plain, words)
    buckets(bench)


def warm_up(bench, model):
    """Compiling a kernel takes more memory than anything that is measured here."""
    long = write_lines(bench.scratch / "long.txt", ["__label__a " + "é word " * 400_000])
    run(*OURS, "train", bench.split("banking77", "train"), long, "--out", model)
    run(*OURS, "predict", model, long)
    for call in ("predict", "explain"):
        run(sys.executable, "-c", CALLING, model, call, SAMPLE)


def verifying(bench):
    prefix, flags = bench.scratch / "wide", ["-wordNgrams", 2, "-bucket", 500_000, "-epoch", 1]
    run(*OURS, "classic", "supervised", "-input", SAMPLE, "-output", prefix, *flags)
    small, large = bench.scratch / "small.safetensors", prefix.with_suffix(".safetensors")
    run(*OURS, "train", SAMPLE, "--out", small)
    run(*OURS, "export", prefix.with_suffix(".bin"), "--out", large)
    runs = [run(sys.executable, "-c", LOADING, small, large, verify) for verify in (True, False)]
    seconds, private = (a - b for a, b in zip(*(json.loads(r.output) for r in runs), strict=True))
    size = large.stat().st_size / 1e6
    what, note = "verifying: seconds for each 200 MB", f"a model of {size:.0f} MB"
    bench.check(what, seconds * 200 / size, at_most=0.1, note=note)
    note = f"the peak is {runs[0].peak_mb:.0f} MB, and {runs[1].peak_mb:.0f} MB without"
    bench.check("verifying: private MB added", private, at_most=1, note=note)


def long_texts(bench, model, plain, words):
    size, path = 15_000_000, bench.scratch / "long.txt"
    texts = {
        "15 MB of reviews": words[:size].decode(errors="ignore"),
        "15 MB of Base64": base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode(),
        "3 MB of U+FDFA": "\ufdfa" * 1_000_000,
    }
    lines = lines_of(bench.split("banking77", "train"))
    for name, text in texts.items():
        labelled = run(*OURS, "predict", model, write_lines(path, [text]))
        note = f"{labelled.seconds:.1f} s"
        bench.check(f"{name}: MB to label", labelled.peak_mb, at_most=MOST_MB, note=note)
        write_lines(path, [*lines, f"{lines[0]} {text}"])
        trained = run(*OURS, "train", path, "--out", bench.scratch / "long.safetensors")
        added, note = trained.peak_mb - plain.peak_mb, f"to banking77's {plain.peak_mb:.0f} MB"
        bench.check(f"{name}: MB added to training", added, at_most=MOST_MB, note=note)

    path.write_text(words[:1_000_000].decode(errors="ignore"), "utf-8")
    explained = run(sys.executable, "-c", CALLING, model, "explain", path)
    note = f"{float(explained.output):.1f} s"
    bench.check("1 MB of reviews: MB to explain", explained.peak_mb, at_most=MOST_MB, note=note)
    path.write_text("a" + "\u0301\u0316" * 600_000, "utf-8")
    seconds = float(run(sys.executable, "-c", CALLING, model, "predict", path).output)
    bench.check("1,200,000 combining marks: seconds to label", seconds, at_most=1)


def buckets(bench):
    model, peaks = bench.scratch / "buckets.safetensors", []
    for flags in ([], ["--buckets", MANY_BUCKETS]):
        run(*OURS, "train", SAMPLE, "--out", model, *flags)
        peaks.append(run(*OURS, "predict", model, SAMPLE).peak_mb)
    what, note = "100 million buckets: MB added to predicting", f"to {peaks[0]:.0f} MB"
    bench.check(what, peaks[1] - peaks[0], at_most=10, note=note)
    flags = ["-bucket", MANY_BUCKETS, "-dim", 4096, "-wordNgrams", 2]
    words = ["classic", "supervised", "-input", SAMPLE, "-output", bench.scratch / "huge", *flags]
    refused = run(sys.executable, "-c", REFUSED, *words)
    if "would take" not in refused.output:
        raise Failed(f"A table of 1.6 TB was not refused: {refused.output}")
    bench.check("a table of 1.6 TB: MB to refuse it", refused.peak_mb, at_most=MOST_MB)
