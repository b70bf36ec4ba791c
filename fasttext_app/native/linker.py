"""Linking object files into this process, with the LLVM that llvmlite ships.

This calls llvmlite's C library itself, because importing `llvmlite.binding` takes five times as
long as loading the library. The calls are those of `llvmlite.binding`, whose version is pinned.
"""

import ctypes
import functools
import os
import platform
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite.utils import get_library_name

_MESSAGE = POINTER(c_char_p)  # Where a function puts a text, or the text of its error.
# Each function's result, then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "GetProcessTriple": (None, _MESSAGE),
    "GetHostCPUName": (None, _MESSAGE),
    "GetHostCPUFeatures": (c_int, _MESSAGE),
    "InitializeNativeTarget": (None,),
    "InitializeNativeAsmPrinter": (None,),
    "ContextCreate": (c_void_p,),
    "ParseAssembly": (c_void_p, c_void_p, c_char_p, _MESSAGE),
    "GetTargetFromTriple": (c_void_p, c_char_p, _MESSAGE),
    "CreateTargetMachine": (
        *(c_void_p, c_void_p, c_char_p, c_char_p, c_char_p),
        *(c_int, c_char_p, c_char_p, c_int, c_int, c_char_p),
    ),
    "CreateMCJITCompiler": (c_void_p, c_void_p, c_void_p, c_bool, _MESSAGE),
    "RemoveModule": (c_bool, c_void_p, c_void_p, _MESSAGE),
    "CreateObjectFile": (c_void_p, c_char_p, c_size_t),
    "MCJITAddObjectFile": (None, c_void_p, c_void_p),
    "FinalizeObject": (None, c_void_p),
    "GetFunctionAddress": (c_uint64, c_void_p, c_char_p),
}


def link(files: Sequence[bytes], name: str) -> int:
    """The address of the function `name` in these object files. Its code is never freed.

    Only one thread at a time may call this.
    """
    module = _create("ParseAssembly", _context(), b"")
    # On ARM, code and its data must be allocated together, or they may be too far apart.
    allocates_together = platform.machine().lower() in ("arm64", "aarch64")
    engine = _create("CreateMCJITCompiler", module, _target_machine(), allocates_together)
    _call("RemoveModule", engine, module, c_char_p())  # The engine would compile it, though empty.
    for file in files:
        _call("MCJITAddObjectFile", engine, _call("CreateObjectFile", file, len(file)))
    _call("FinalizeObject", engine)
    return _call("GetFunctionAddress", engine, name.encode())


@functools.cache
def triple() -> str:
    """This process's architecture and system, such as `x86_64-unknown-linux-gnu`."""
    return _text("GetProcessTriple")


@functools.cache
def host() -> tuple[str, str]:
    """The processor's name and features. On some systems LLVM cannot list the features."""
    return _text("GetHostCPUName"), ",".join(sorted(_text("GetHostCPUFeatures").split(",")))


def _target_machine() -> int:
    """What `create_target_machine(jit=True)` makes. On Windows too, its object files are ELF."""
    target = _create("GetTargetFromTriple", triple().encode())
    name = f"{triple()}-elf" if os.name == "nt" else triple()
    # The processor, its features, optimisation, relocation, code model, listing, JIT and ABI.
    options = b"", b"", 2, b"default", b"jitdefault", False, True, b""
    return _call("CreateTargetMachine", target, name.encode(), *options)


@functools.cache
def _context() -> int:
    """A context of our own, since Numba may be using the global one on another thread."""
    _call("InitializeNativeTarget")
    _call("InitializeNativeAsmPrinter")
    return _call("ContextCreate")


def _create(function: str, *arguments: Any) -> int:
    error = c_char_p()
    if not (created := _call(function, *arguments, error)):
        raise RuntimeError(f"LLVM's {function} failed: {error.value!r}")
    return created


def _text(function: str) -> str:
    text = c_char_p()
    _call(function, text)
    return (text.value or b"").decode()


def _call(function: str, *arguments: Any) -> Any:
    return _functions()[function](*arguments)


@functools.cache
def _functions() -> dict[str, Any]:
    library = ctypes.CDLL(str(Path(llvmlite.__file__).with_name("binding") / get_library_name()))
    return {
        name: ctypes.CFUNCTYPE(*signature)((f"LLVMPY_{name}", library))
        for name, signature in _SIGNATURES.items()
    }
