"""A safetensors file of named arrays, with a description and a checksum in one metadata key.

The checksum is the CRC32C of the rest of the description as sorted JSON, and then of the arrays in
order of name. Verifying reads the whole file once, and takes no private memory.
"""

import json
import mmap
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fasttext_app.errors import PARSING_ERRORS, UserError
from fasttext_app.native.crc import crc32c
from fasttext_app.native.memory import content_of, mapping_of, read_once
from fasttext_app.storage.files import InMemory, Readable

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]

DAMAGE = (*PARSING_ERRORS, safetensors.SafetensorError)
_DTYPES = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U16": "<u2", "U8": "u1"}


class Newer(UserError):
    """The file's version is a later one than this release reads."""


def size_of(key: str, description: Description, arrays: Arrays) -> int:
    return len(safetensors.numpy.save(arrays, _metadata(key, description, arrays)))


def write(path: Path, key: str, description: Description, arrays: Arrays) -> None:
    path.touch()
    usual_mode = path.stat().st_mode  # safetensors would leave the file private.
    try:
        safetensors.numpy.save_file(arrays, path, _metadata(key, description, arrays))
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual_mode)


def mapped(
    path: Readable, key: str, newest: int, verify: bool = True
) -> tuple[Description, Arrays]:
    """Reads versions up to `newest`. Raises `OSError`, `Newer`, or another of `DAMAGE`."""
    content = content_of(path)
    if isinstance(path, InMemory):  # Either call checks the header and the length.
        safetensors.deserialize(path.content)
    else:
        with safetensors.safe_open(path, "numpy"):
            pass
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    metadata = header.pop("__metadata__", None) or {}
    if key not in metadata:
        raise ValueError("it is another kind of safetensors file")
    description = json.loads(metadata[key])
    if description["version"] > newest:
        raise Newer(f"{path} was written by a newer fasttext-app. Upgrade to read it.")
    data = np.frombuffer(content, np.uint8)[start:]
    arrays = {
        name: data[slice(*at["data_offsets"])].view(_DTYPES[at["dtype"]]).reshape(at["shape"])
        for name, at in header.items()
    }
    if verify and description.pop("checksum") != checksum(description, arrays, mapping_of(content)):
        raise ValueError("it fails its checksum")
    return description, arrays


def check_names(arrays: Arrays, pattern: str) -> None:
    """The checksum leaves the names out, and a renamed array must not pass for an absent one."""
    for name in arrays:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"it has an unknown array, {name!r:.40}")


def checksum(description: Description, arrays: Arrays, mapping: mmap.mmap | None = None) -> int:
    """`mapping` is the file that the arrays lie in, if any."""
    crc = crc32c(np.frombuffer(json.dumps(description, sort_keys=True).encode(), np.uint8), 0)
    for name in sorted(arrays):
        for part in read_once(arrays[name], mapping):
            crc = crc32c(part, crc)
    return crc


def _metadata(key: str, description: Description, arrays: Arrays) -> dict[str, str]:
    whole = description | {"checksum": checksum(description, arrays)}
    return {key: json.dumps(whole, sort_keys=True)}
