"""Compiling every kernel ahead of time."""

import importlib
import logging
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from fasttext_app.errors import MissingPackage
from fasttext_app.native import jit, objects

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_IMPORTS_KERNEL = re.compile(
    rb"^from fasttext_app\.native\.jit import (\([^)]*|.*)\bkernel\b", re.M
)


def compile_kernels(portable: bool = False) -> list[Path]:
    """Compile every CPU kernel that the cache lacks, so that no later call has to.

    Args:
        portable: For any processor of this architecture, as an image needs. It starts processes, so
            a script must call it under `if __name__ == "__main__"`.

    Returns:
        The kernels' files.
    """
    whose = "any processor of this architecture" if portable else "this processor"
    log.info(f"Compiling every kernel for {whose}. It can take a few minutes.")
    files = _compile_for_every_target() if portable else _compile_with({})
    folders = " and ".join(sorted({str(file.parent) for file in files}))
    log.info(f"{len(files)} compiled kernels are in {folders}.")
    return files


def _compile_for_every_target() -> list[Path]:
    """Compile for each portable target.

    Numba's target is fixed once it has started, so each gets a process.
    """
    targets = objects.portable_targets()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(targets), context, max_tasks_per_child=1) as pool:
        return [path for paths in pool.map(_compile_with, targets) for path in paths]


def every_kernel() -> list[jit.Kernel]:
    """Find all the CPU kernels of the package.

    Only the modules that define kernels are imported, since some others need torch.
    """
    kernels = []
    for path in sorted(_PACKAGE.rglob("*.py")):
        if _IMPORTS_KERNEL.search(path.read_bytes()):
            name = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            with suppress(MissingPackage):  # No command can call that module's kernels either.
                values = vars(importlib.import_module(name)).values()
                kernels += [value for value in values if isinstance(value, jit.Kernel)]
    return list(dict.fromkeys(kernels))


def _compile_with(variables: dict[str, str]) -> list[Path]:
    os.environ.update(variables)
    return [objects.store(kernel.source()) for kernel in every_kernel()]
