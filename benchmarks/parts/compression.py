"""What `compress` costs in accuracy."""

from benchmarks.harness import OURS, run
from benchmarks.parts.accuracy import default_model

KILOBYTES = {"banking77": 500, "imdb": 1000, "sib200_langid": 5000}


def compressed(model, kilobytes):
    """The path of a copy of that size, whatever it loses."""
    small = model.with_stem(f"{model.stem}-small")
    run(*OURS, "compress", model, "--out", small, "--size", f"{kilobytes}KB", "--max-loss", 100)
    return small


def compression(bench):
    """Points of P@1 that models with no flags lose to `compress --size`"""
    results = {}
    for name, kilobytes in KILOBYTES.items():
        model = default_model(bench, name)
        paths = model, compressed(model, kilobytes)
        before, after = (bench.accuracy(path, bench.split(name, "test")) for path in paths)
        sizes = [path.stat().st_size / 1e6 for path in paths]
        bench.target(f"{name}: points lost", before - after, f"{before:.1f} to {after:.1f}")
        bench.check(f"{name}: model, KB", 1000 * sizes[1], at_most=kilobytes)
        results[name] = {"mb": sizes, "p1": [before, after]}
    return results
