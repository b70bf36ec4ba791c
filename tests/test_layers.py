import ast
import graphlib
import re

import fasttext_app
from tests.helpers import ROOT

PACKAGE = ROOT / "fasttext_app"
LAYERS = re.findall(
    r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{start}{name.name}" for name in node.names]
            yield from (
                name.partition(".")[2] for name in names if name.startswith("fasttext_app.")
            )


def test_imports_run_down_the_documented_layers():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            above = LAYERS[: LAYERS.index(own)]
            layers = {name.partition(".")[0] for name in imports_of(path)}
            upward |= {(own, other) for other in layers if other in above}
    assert not upward


def test_no_modules_import_each_other_in_a_circle():
    """Late imports and those for type checking count. The lazy names of the top package do not."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        imported = {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)}
        packages = {name.rsplit(".", up)[0] for name in imported for up in (1, 2)}
        # Importing a module runs its packages too, unless the importer is inside them already.
        imported |= {name for name in packages if not module.startswith(f"{name}.")}
        graph[module] = imported - {module}
    graphlib.TopologicalSorter(graph).prepare()  # It raises an error that names any circle.


def test_the_commands_use_only_the_public_interface():
    """Besides it, they may describe settings, word errors and lay out tables.

    `classic` is fastText's command line, which belongs to `compat`.
    """
    allowed = ("cli.", "config.", "errors.", "evaluation.tables", "evaluation.text_table.")
    for path in (PACKAGE / "cli").glob("*.py"):
        modules = (*allowed, "compat.") if path.stem == "classic" else allowed
        names = [name for name in imports_of(path) if not name.startswith(modules)]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                is_private = node.attr.startswith("_") and not node.attr.endswith("__")
                if is_private or ast.unparse(node.value) == "fasttext_app":
                    names.append(node.attr)
        assert set(names) <= {*fasttext_app.__all__, "__version__"}, path.name
