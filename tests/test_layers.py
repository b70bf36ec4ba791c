import ast
import re

from tests.helpers import ROOT

PACKAGE = ROOT / "fasttext_app"
LAYERS = re.findall(
    r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{start}{name.name}".split(".") for name in node.names]
            yield from (parts[1] for parts in names if parts[0] == "fasttext_app" and parts[1:])


def test_imports_run_down_the_documented_layers():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            above = LAYERS[: LAYERS.index(own)]
            upward |= {(own, other) for other in imports_of(path) if other in above}
    assert not upward
