"""Kernels' object files: kept on disk for each processor, and loaded into this process."""

import ctypes
import functools
import logging
import marshal
import os
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import source_hash
from pathlib import Path
from typing import NamedTuple

import llvmlite

from fasttext_app.errors import UserError
from fasttext_app.native import linker
from fasttext_app.storage.files import replacing

log = logging.getLogger(__name__)

ENTRY = "entry"
_CALLER = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p)  # It frees the GIL.
_HERE = Path(__file__).parent
_SWITCHES = "CPU_NAME CPU_FEATURES ENABLE_AVX OPT LOOP_VECTORIZE SLP_VECTORIZE BOUNDSCHECK"
_SOURCES = "__init__", "compiler", "instructions", "simd", "integer_instructions", "integers"
_CPU_NAME = "NUMBA_CPU_NAME"
_CPU_FEATURES = "NUMBA_CPU_FEATURES"
_PORTABLE_FEATURES = {
    "x86_64": ["+avx,+avx2,+bmi,+bmi2,+crc32,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3", ""],
    "aarch64": ["+neon"],
    "arm64": ["+neon"],
}
_CANNOT_KEEP = "Compiled kernels cannot be kept: set NUMBA_CACHE_DIR to a writable folder."
_DIGEST_BYTES = 8


class Source(NamedTuple):
    name: str
    cache_key: str  # It changes with the kernel's code.
    compiled: Callable[[], list[bytes]]


def load(source: Source) -> Callable[..., int]:
    """Load a kernel's `ENTRY`. It is compiled unless the cache has a sound file for it."""
    kept = (path for toolchain in _usable_toolchains() for path in _paths(source, toolchain))
    files = next(filter(None, map(_read, kept)), None)
    if files is None:
        _say_once("Compiling kernels for this processor. Each is compiled only once.")
        files = source.compiled()
        if not any(_try_to_write(path, files) for path in _paths(source, _usable_toolchains()[0])):
            _say_once(_CANNOT_KEEP)
    return _CALLER(linker.link(files, ENTRY))


def store(source: Source) -> Path:
    """The kernel's file for this process's own target. It is compiled if there is none."""
    paths = _paths(source, _usable_toolchains()[0])
    for path in paths:
        if _read(path):
            return path
    files = source.compiled()
    for path in paths:
        if _try_to_write(path, files):
            return path
    raise UserError(_CANNOT_KEEP)


def portable_targets() -> list[dict[str, str]]:
    """Numba's environment variables for each portable target, the fastest first.

    The last runs on any processor of this architecture.
    """
    features = _PORTABLE_FEATURES.get(linker.triple().partition("-")[0], [""])
    return [{_CPU_NAME: "generic", _CPU_FEATURES: each} for each in features]


def _folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [_HERE / "__pycache__", Path(users, "fasttext-app")]


def _paths(source: Source, toolchain: bytes) -> list[Path]:
    digest = source_hash(toolchain + source.cache_key.encode()).hex()
    return [folder / f"{source.name}.{digest}.kernel" for folder in _folders()]


@functools.cache
def _usable_toolchains() -> list[bytes]:
    """The digests of this process's toolchain, then of the portable ones that it can run.

    If the user chose a target, there is only that one.
    """
    targets: list[dict[str, str]] = [{}]
    if _CPU_NAME not in os.environ and _CPU_FEATURES not in os.environ:
        *better, baseline = portable_targets()
        present = set(linker.host()[1].split(","))
        targets += [each for each in better if set(each[_CPU_FEATURES].split(",")) <= present]
        targets.append(baseline)
    return [_toolchain(ChainMap(target, os.environ)) for target in targets]


def _toolchain(variables: Mapping[str, str]) -> bytes:
    """A digest of the processor, Numba's switches, and the code that any kernel is made with."""
    parts = [linker.triple(), llvmlite.__version__]
    parts += [variables.get(f"NUMBA_{name}") for name in _SWITCHES.split()]
    if variables.get(_CPU_NAME, "").lower() != "generic":
        parts += linker.host()
    return source_hash(repr(parts).encode() + _shared_code())


@functools.cache
def _shared_code() -> bytes:
    return source_hash(b"".join((_HERE / f"{name}.py").read_bytes() for name in _SOURCES))


def _read(path: Path) -> list[bytes] | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == source_hash(content[_DIGEST_BYTES:]):
            return marshal.loads(content[_DIGEST_BYTES:])
    return None


def _try_to_write(path: Path, files: list[bytes]) -> bool:
    content = marshal.dumps(files)
    with suppress(UserError, OSError):
        with replacing(path) as draft:
            draft.write_bytes(source_hash(content) + content)
        return True
    return False


@functools.cache
def _say_once(message: str) -> None:
    log.info(message)
