from typing import NamedTuple

import numpy as np
import pytest

from fasttext_app.native.jit import In, Out, ending_with, kernel
from tests.helpers import python

CALLEE = """
from fasttext_app.native.jit import inline
STEP = {}
@inline
def stepped(number):
    return number + STEP
"""
CALLER = """
import sys
sys.path[:0] = sys.argv[1:]
from callee import stepped
from fasttext_app.native.jit import kernel
@kernel
def twice(number: int) -> int:
    return stepped(stepped(number))
print(twice(1), "numba" in sys.modules)
"""
FORKING = """
import os, signal, threading
from fasttext_app.native import jit
jit._loading.acquire()
threading.Timer(0.2, jit._loading.release).start()
if not os.fork():
    signal.alarm(5)
    with jit._loading:
        print("free")
"""


@kernel
def scale(cells: Out[np.float32], by: float, negate: bool, at: In[np.int32]) -> tuple[bool, int]:
    first, second = at
    cells[first] *= -by if negate else by
    return negate, second


def test_every_kind_of_argument_and_result_passes():
    cells, at = np.ones(3, np.float32), np.array([1, -7], np.int32)
    assert scale(cells, 2.5, True, at) == (True, -7)
    assert ending_with(scale, False, at.copy())(cells, 2) == (False, -7)
    assert cells.tolist() == [1, -5, 1]


class Span(NamedTuple):
    start: int
    stop: int


class Change(NamedTuple):
    cells: Out[np.float32]
    span: Span
    by: float
    negate: bool


@kernel
def shift(first: int, change: Change) -> int:
    for i in range(change.span.start, change.span.stop):
        change.cells[i] += -change.by if change.negate else change.by
    return first


def test_a_named_tuple_is_a_group_of_arguments():
    change = Change(np.zeros(3, np.float32), Span(1, 2), 2.5, True)
    assert shift(7, change) == ending_with(shift, change)(7) == 7
    assert change.cells.tolist() == [0, -5, 0]
    with pytest.raises(TypeError):
        shift(7, change._replace(span=(1, 2)))


@pytest.mark.parametrize(
    "cells",
    [
        np.ones(4),
        np.ones(4, ">f4"),
        np.ones(4, np.float32)[::2],
        np.ones((2, 2), np.float32),
        np.frombuffer(bytes(16), np.float32),
    ],
)
def test_an_array_of_another_kind_is_refused(cells):
    with pytest.raises(TypeError):
        scale(cells, 2.0, False, np.zeros(2, np.int32))


@pytest.mark.parametrize("rest", [(), (np.zeros(2, np.int32), 0)])
def test_too_few_or_too_many_arguments_are_refused(rest):
    with pytest.raises(TypeError):
        scale(np.ones(1, np.float32), 2.0, False, *rest)


def test_an_error_in_a_kernel_reaches_the_caller():
    with pytest.raises(IndexError):
        scale(np.ones(1, np.float32), 2.0, False, np.zeros(3, np.int32))


def test_a_kernel_is_compiled_again_only_if_it_has_changed_or_its_file_is_damaged(tmp_path):
    def call(step):
        (tmp_path / "callee.py").write_text(CALLEE.format(step))
        env = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return python(CALLER, tmp_path, env=env).stdout.strip()

    assert [call(1), call(1), call(5)] == ["3 True", "3 False", "11 True"]
    assert call(1) == "3 False"
    for kept in tmp_path.glob("*.kernel"):
        kept.write_bytes(kept.read_bytes()[:-100])
    assert call(5) == "11 True"


def test_a_child_forked_while_a_kernel_loads_can_load_others():
    assert python(FORKING).stdout == "free\n"
