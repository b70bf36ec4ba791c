"""Tens of thousands of labels, beside Omikuji. tib_subjects is by D'Souza et al. 2026.

Our times include calibrating, and Omikuji's include vectorising.
"""

from benchmarks.harness import OURS
from benchmarks.sets.texts import precision

OMIKUJIS_PRECISION = 44.4
MOST_MB = 250
MOST_CALIBRATION_ERROR = 0.05


def many_labels(bench):
    """tib_subjects, with 35,116 labels and no flags, beside Omikuji"""
    omikuji = bench.program("omikuji", "omikuji")
    train, test = (bench.split("tib_subjects", split) for split in ("train", "test"))
    model, folder, answers = (bench.scratch / name for name in ("tib.safetensors", "tib", "best"))

    def race(what, our_command, their_command):
        ours, theirs = bench.best_runs([*OURS, *our_command], [*omikuji, *their_command])
        note = f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s"
        note += f", {ours.peak_mb:,.0f} MB at peak against {theirs.peak_mb:,.0f}"
        bench.target(f"{what}, times as fast", theirs.seconds / ours.seconds, note)

    race("raw text to a saved model", ["train", train, "--out", model], ["train", train, folder])
    race("predicting the test split", ["predict", model, test], ["predict", folder, test, answers])
    scores = bench.evaluate(model, test)
    note = f"Omikuji {precision(answers.read_text('utf-8'), test):.1f}"
    bench.check("P@1", 100 * scores["precision_at_k"], at_least=OMIKUJIS_PRECISION, note=note)
    note = f"Omikuji {sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f}"
    bench.check("model, MB", model.stat().st_size / 1e6, at_most=MOST_MB, note=note)
    error = scores["expected_calibration_error"]
    bench.check("calibration error", error, at_most=MOST_CALIBRATION_ERROR)
