"""What a user pays before the first answer: the install, compiling, starting and loading."""

import sys
import tomllib
from importlib.metadata import distribution

from packaging.requirements import Requirement

from benchmarks.harness import OURS, ROOT, run
from slim.hatch_build import LEFT_OUT

# The first model also loads the kernels. The others show what one more takes.
LOADING = """
import ctypes, gc, sys, fasttext_app

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return 4096 * int(open("/proc/self/statm").read().split()[1])

models = [fasttext_app.load(sys.argv[1]) for _ in range(2)]
before = resident()
models += [fasttext_app.load(sys.argv[1]) for _ in range(20)]
print((resident() - before) / 20)
"""


def startup(bench):
    """The installs' sizes, compiling, the first answer and a loaded model's memory"""
    return install_sizes() | first_answer(bench) | loaded_memory(bench)


def _with_dependencies(requirements):
    """The installed distributions that these requirements bring, by name."""
    found = {}
    waiting = [*requirements]
    while waiting:
        requirement = waiting.pop()
        installed = distribution(requirement.name)
        found[installed.name] = installed
        for needed in map(Requirement, installed.requires or ()):
            extras = ("", *requirement.extras)
            applies = not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras)
            if applies and distribution(needed.name).name not in found:
                waiting.append(needed)
    return found


def _megabytes(distributions):
    """With their bytecode, and with this package's own files."""
    paths = [file.locate() for each in distributions.values() for file in each.files]
    paths += [path for path in (ROOT / "fasttext_app").rglob("*") if path.suffix != ".kernel"]
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def install_sizes():
    """The files of each install's packages, as they are in this environment."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [Requirement(each) for each in project["dependencies"]]
    full = _with_dependencies(requirements)
    slim = _with_dependencies(each for each in requirements if each.name not in LEFT_OUT)
    sizes = {"full_mb": _megabytes(full), "slim_mb": _megabytes(slim)}
    print(f"  The full install has {sizes['full_mb']:.0f} MB, and the slim {sizes['slim_mb']:.0f}.")
    return sizes | {"has_cuda": any(name.startswith("nvidia") for name in full)}


def first_answer(bench):
    """Compiling is what an empty cache adds to training on banking77 and labelling one text."""
    model = bench.scratch / "first.safetensors"
    app = "env", f"NUMBA_CACHE_DIR={bench.scratch / 'empty-cache'}", *OURS
    training = "train", bench.split("banking77", "train"), "--out", model
    predicting = "predict", model, "--text", "where is my card?"
    cold, warm = (run(*app, *training).seconds + run(*app, *predicting).seconds for _ in range(2))
    bench.target("compiling to train and predict, seconds", cold - warm)

    bare = sys.executable, "-c", "import numpy, pyarrow"
    ours, floor = bench.race((*OURS, *predicting), bare)
    note = f"{ours:.2f} s against {floor:.2f} s"
    bench.target("predict --text over importing NumPy, pyarrow", ours / floor, note)
    return {"compile_seconds": cold - warm, "answer_seconds": ours, "import_seconds": floor}


def loaded_memory(bench):
    lid = bench.data / "models/lid.176.ftz"
    loaded = float(run(sys.executable, "-c", LOADING, lid).output) / 1e6
    stored = lid.stat().st_size / 1e6
    bench.target("a loaded lid.176.ftz over its file", loaded / stored, f"{loaded:.1f} MB resident")
    return {"lid_loaded_mb": loaded, "lid_file_mb": stored}
