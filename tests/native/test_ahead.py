import ast
import sys

import pytest

from fasttext_app.errors import UserError
from fasttext_app.native import linker, objects
from fasttext_app.native.ahead import every_kernel
from tests.helpers import ROOT, TEST, TRAIN, python, succeeds

WITHOUT_A_COMPILER = """
import sys
sys.modules["numba"] = None
import fasttext_app
from fasttext_app.native.ahead import every_kernel
for kernel in every_kernel():
    kernel.code()
model = fasttext_app.train(sys.argv[1]).compress()
print(model.evaluate(sys.argv[2]).examples, model.predict("my pärcel is late").label)
"""
# One kernel stands for all. A spawned process runs all but the last block again.
ONE_KERNEL = """
import sys
import numpy as np
from fasttext_app.native import ahead, linker
from fasttext_app.native.crc import crc32c
ahead.every_kernel = lambda: [crc32c]
if __name__ == "__main__":
    if sys.argv[1] == "compile":
        print(len(ahead.compile_kernels(portable=True)))
    else:
        linker.host = lambda: ("another", sys.argv[2])
        print(hex(crc32c(np.frombuffer(b"123456789", np.uint8), 0)), "numba" in sys.modules)
"""


def kernels_made_in(path):
    """For each use of `jit.kernel`, the top-level function that it decorates, or else its line."""
    tree = ast.parse(path.read_text("utf-8"))
    names = {"jit.kernel", "jit.Kernel"} | {
        each.asname or each.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.endswith("jit")
        for each in node.names
        if each.name == "kernel"
    }
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    decorated = {each: node.name for node in functions for each in node.decorator_list}
    module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names:
            yield f"{module}.{decorated.get(node, node.lineno)}"


def test_every_kernel_in_the_source_is_found():
    paths = set(ROOT.glob("fasttext_app/**/*.py")) - {ROOT / "fasttext_app/native/ahead.py"}
    made = [name for path in paths for name in kernels_made_in(path)]
    assert made and sorted(made) == sorted(kernel.source().name for kernel in every_kernel())


def test_nothing_compiles_after_compile():
    assert "compiled kernels are in" in succeeds("compile").stderr
    assert python(WITHOUT_A_COMPILER, TRAIN, TEST).stdout == "64 delivery\n"


def test_a_portable_cache_serves_other_processors(tmp_path):
    def call(*arguments):
        env = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        return succeeds(*arguments, app=[sys.executable, script], env=env).stdout

    (script := tmp_path / "one.py").write_text(ONE_KERNEL)
    count = len(objects.portable_targets())
    assert call("compile") == f"{count}\n" and len(list(tmp_path.glob("*.kernel"))) == count
    for features in ("", linker.host()[1]):
        assert call("use", features) == "0xe3069283 False\n"


def test_portable_code_is_not_given_to_a_processor_that_lacks_its_instructions(monkeypatch):
    def usable(features):
        monkeypatch.setattr(linker, "host", lambda: ("another", features))
        return objects._usable_toolchains.__wrapped__()[1:]

    targets = [{"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": f} for f in ("+a,+b", "")]
    monkeypatch.setattr(objects, "portable_targets", lambda: targets)
    fast, baseline = usable("+a,+b,+c")
    assert fast != baseline and usable("+a,-b,+c") == usable("") == [baseline]


def test_compiling_for_a_cache_that_cannot_be_written_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.raises(UserError, match="set NUMBA_CACHE_DIR"):
        objects.store(objects.Source("name", "key", lambda: [b"code"]))
