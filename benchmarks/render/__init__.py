"""The docs' tables and plots, from the stored figures alone: `python -m benchmarks.render`."""

import hashlib
import inspect
import json
from pathlib import Path

from benchmarks import store
from benchmarks.render import blocks, headline, plots
from benchmarks.render.markdown import filled

ROOT = Path(__file__).parents[2]
PAGES = "README.md", "docs/benchmarks.md"
# A block's parameters name the parts whose figures it shows.
BLOCKS = {block.__name__: block for block in (*blocks.BLOCKS, headline.headline)}
PLOTS = {"accuracy.svg": ("accuracy_unseen", plots.accuracy), "speed.svg": ("speed", plots.speed)}


def origin(stored):
    """A sentence on where the figures are from. They must all be of one machine and version."""
    sources = {}
    for part, own in stored.items():
        source = f"version {own['version']}, on two cores ({own['machine']})"
        sources.setdefault(source, []).append(part)
    if len(sources) > 1:
        listed = "; ".join(f"{', '.join(parts)}: {source}" for source, parts in sources.items())
        raise ValueError(f"The figures are mixed ({listed}). Run `make bench` with all its parts.")
    dates = sorted({own["date"] for own in stored.values()})
    return f"Measured on {dates[-1]} with {next(iter(sources))}." if stored else ""


def content(name, stored):
    """A block's text."""
    if name not in BLOCKS:
        raise ValueError(f"No block is called {name}. There are {', '.join(BLOCKS)}.")
    known = {part: own["figures"] for part, own in stored.items()}
    if stored:
        known["origin"] = origin(stored)
    needed = inspect.signature(BLOCKS[name]).parameters
    if not needed.keys() <= known.keys():
        return "Not measured yet. `make bench` measures it."
    return BLOCKS[name](*(known[part] for part in needed))


def _stamp(figures):
    """A plot's bytes depend on matplotlib's version, so it carries a digest of its figures."""
    return hashlib.sha256(json.dumps(figures).encode()).hexdigest()


def stale_pages(stored, root=ROOT):
    """The new text of each page that differs from it."""
    old = {root / name: (root / name).read_text("utf-8") for name in PAGES}
    new = {path: filled(text, lambda name: content(name, stored)) for path, text in old.items()}
    return {path: text for path, text in new.items() if text != old[path]}


def stale_plots(stored, root=ROOT):
    """The paths of the plots that show other figures than these."""
    stamps = {
        root / "docs" / name: _stamp(stored[part]["figures"])
        for name, (part, _) in PLOTS.items()
        if part in stored
    }
    return [
        path
        for path, stamp in stamps.items()
        if not path.exists() or stamp not in path.read_text("utf-8")
    ]


def write_docs(root=ROOT):
    stored = store.read(store.FIGURES)
    for path, text in stale_pages(stored, root).items():
        path.write_text(text, "utf-8")
        print(f"Updated {path.relative_to(root)}.")
    for path in stale_plots(stored, root):
        part, draw = PLOTS[path.name]
        figures = stored[part]["figures"]
        plots.save(draw, figures, path, _stamp(figures))
        print(f"Updated {path.relative_to(root)}.")
