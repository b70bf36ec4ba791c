"""The slim package as an image would hold it: installed, compiled ahead, and read-only."""

import statistics
import subprocess
import sys

from benchmarks.harness import OURS, ROOT, run

LATER_RUNS = 5
# In a mount namespace of its own, so that no other process sees the folder change.
READ_ONLY = 'mount --bind -o ro "$0" "$0" && test ! -w "$0" && exec "$@"'


def shipping(bench):
    """The slim install, and the first prediction after `compile`"""
    image = bench.scratch / "image"
    installation(bench, image)
    first_prediction(bench, image)


def installation(bench, image):
    """The figure is what installing adds to a new environment, with its bytecode."""
    run(sys.executable, "-m", "venv", image)
    empty, pip = megabytes(image), image / "bin/pip"
    run(pip, "install", "--quiet", "--constraint", ROOT / "constraints.txt", ROOT / "slim")
    run(pip, "check")
    size, note = megabytes(image) - empty, f"an empty environment has {empty:.0f} MB more"
    bench.check("the slim install, MB", size, at_most=550, note=note)


def megabytes(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()) / 1e6


def first_prediction(bench, image):
    """The model is trained elsewhere, so that `compile` is all that has run in the image."""
    model = image / "model.safetensors"
    run(*OURS, "train", bench.split("banking77", "train"), "--out", model)
    app = ["env", "-i", f"HOME={image}", image / "bin/fasttext-app"]
    compiling = run(*app, "compile", "--portable")
    predict = [*app, "predict", model, "--text", "where is my card?"]
    read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, image]
    first = run(*read_only, *predict).seconds
    # Had `compile` missed a kernel, every read-only run would be as slow. These could keep it.
    notices = subprocess.run(predict, capture_output=True, check=True).stderr.splitlines()
    later = statistics.median(run(*predict).seconds for _ in range(LATER_RUNS))
    note = f"{first:.2f} s against {later:.2f} s; compiling took {compiling.seconds:.0f} s"
    bench.target("first predict over a later one", first / later, note)
    bench.check("notices of compiling after `compile`", len(notices), at_most=0)
