"""What `compress` costs in accuracy."""

from benchmarks.accuracy import trained
from benchmarks.harness import OURS, run

TARGETS = {"imdb": (1000, 0.7), "banking77": (500, 0.5), "sib200_langid": (5000, 1.0)}


def compression(bench):
    """Points of P@1 lost by compressing"""
    for name, (kilobytes, most_lost) in TARGETS.items():
        _, model, before = trained(bench, name)
        small = bench.scratch / "small.safetensors"
        job = run(
            *OURS, "compress", model, "--out", small, "--size", f"{kilobytes}KB", "--max-loss", 100
        )
        after = bench.accuracy(small, bench.split(name, "test"))
        note = f"{before:.1f} to {after:.1f}, in {job.seconds:.1f} s"
        bench.check(f"{name}: points lost", before - after, at_most=most_lost, note=note)
        bench.check(f"{name}: model, KB", small.stat().st_size / 1000, at_most=kilobytes)
