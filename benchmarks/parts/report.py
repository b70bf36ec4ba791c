"""The report's size and time, where both are largest."""

from benchmarks.harness import OURS, run

# A weak model trains in seconds, and gives the report the most errors to keep.
WEAK = "--loss", "hs", "--dim", 32, "--epochs", 2, "--char-ngrams", 0, "--no-calibrate"


def large_report(bench):
    """evaluate --report on tib_subjects' training split, which has all 35,116 labels"""
    data = bench.split("tib_subjects", "train")
    model, page = bench.scratch / "model.safetensors", bench.scratch / "report.html"
    run(*OURS, "train", data, "--out", model, *WEAK)
    command = [*OURS, "evaluate", model, data]
    plain, reported = bench.best_runs(command, [*command, "--report", page])
    bench.check("the page, MB", page.stat().st_size / 1e6, at_most=10)
    note = f"{reported.seconds:.1f} s with it"
    bench.target("time over evaluate alone", reported.seconds / plain.seconds, note)
    bench.check("more memory, MB", reported.peak_mb - plain.peak_mb, at_most=200)
