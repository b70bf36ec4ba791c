"""Accuracy, memory and size with no flags."""

from statistics import mean

from benchmarks.harness import OURS, run
from benchmarks.nltk_sets import write_sets

TARGETS = {
    "banking77": 91.3,
    "clinc150": 92.3,
    "cooking": 68.0,
    "goemotions": 56.0,
    "imdb": 90.2,
    "zh_waimai": 87.5,
    "sib200_langid": 96.8,
}
MODEL_MB = {"imdb": 50, "sib200_langid": 250}


def trained(bench, name, *flags):
    """The training run, the model's path and its P@1."""
    model = bench.scratch / "model.safetensors"
    training = run(*OURS, "train", bench.split(name, "train"), "--out", model, *flags)
    return training, model, bench.accuracy(model, bench.split(name, "test"))


def accuracy(bench):
    """P@1 with no flags"""
    for name, target in TARGETS.items():
        training, model, score = trained(bench, name)
        size = model.stat().st_size / 1e6
        note = f"{training.seconds:.1f} s, {training.peak_mb:.0f} MB at peak, {size:.0f} MB model"
        bench.check(name, score, at_least=target, note=note)
        if name in MODEL_MB:
            bench.check(f"{name}: model, MB", size, at_most=MODEL_MB[name])
        if name == "imdb":
            bench.check("imdb: peak memory, MB", training.peak_mb, at_most=1000)


def engines(bench):
    """The PyTorch engine beside the CPU engine"""
    for name in ("banking77", "imdb"):
        cpu, torch = (trained(bench, name, "--engine", each)[2] for each in ("numba", "torch"))
        note = f"torch {torch:.1f}, numba {cpu:.1f}"
        bench.check(f"{name}: difference in P@1", abs(torch - cpu), at_most=1, note=note)


def unseen(bench):
    """P@1 with no flags on other public sets, beside tuned fastText"""
    if not bench.nltk:
        print("  Not measured: give NLTK=, the corpora folder of the NLTK data collection.")
        return
    scores = []
    for name in write_sets(bench.nltk, bench.scratch):
        tuning = run(*bench.peer("tune", bench.split(name, "train"), bench.split(name, "test")))
        scores.append((trained(bench, name)[2], float(tuning.output)))
        print(f"  {name:<46}{scores[-1][0]:>9.2f}  fastText {scores[-1][1]:.2f}")
    ours, theirs = map(mean, zip(*scores, strict=True))
    bench.check("mean", ours, at_least=theirs)
