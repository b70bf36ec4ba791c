"""The stored results: each part's figures, and what the peers' searches found."""

import json
import platform
import re
from datetime import date
from pathlib import Path

import fasttext_app

FIGURES = Path(__file__).with_name("results") / "figures.json"
SEARCHES = FIGURES.with_name("searches.json")
DECIMALS = 7


def read(path):
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def update(path, key, value):
    rounded = json.loads(json.dumps(value), parse_float=lambda text: round(float(text), DECIMALS))
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(read(path) | {key: rounded}, indent=1) + "\n", "utf-8")
    draft.replace(path)


def machine():
    """The processor's name and its widest vectors. A virtual machine may give only a brand."""
    details = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.+)", details)
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2"}
    widest = [title for flag, title in vectors.items() if flag in details.split()][:1]
    return " with ".join([name[1] if name else platform.machine(), *widest])


def save_figures(part, figures, marks):
    """`marks` has the figures that were held against targets and checks."""
    origin = {"machine": machine(), "version": fasttext_app.__version__, "date": str(date.today())}
    update(FIGURES, part, {**origin, "figures": figures, "marks": marks})


def searched(key, search):
    """What `search()` returns. It is slow and times nothing, so it runs only if none is stored."""
    if key not in read(SEARCHES):
        update(SEARCHES, key, search())
    return read(SEARCHES)[key]
