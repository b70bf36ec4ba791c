"""A safetensors file of named arrays, with a description and a checksum in one metadata key."""

import json
import mmap
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fasttext_app.native.crc import crc32c

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]

DAMAGE = (ValueError, LookupError, TypeError, safetensors.SafetensorError)
_DTYPES = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U16": "<u2", "U8": "u1"}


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


def mapped(path: Path, key: str) -> tuple[Description, Arrays]:
    """Raises `OSError`, or one of `DAMAGE`."""
    with path.open("rb") as stream:
        with safetensors.safe_open(path, "numpy") as checked:  # Checks the header and the length.
            metadata = checked.metadata() or {}
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if key not in metadata:
        raise ValueError("it is another kind of safetensors file")
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    del header["__metadata__"]
    data = np.frombuffer(content, np.uint8)[start:]
    arrays = {
        name: data[slice(*at["data_offsets"])].view(_DTYPES[at["dtype"]]).reshape(at["shape"])
        for name, at in header.items()
    }
    return json.loads(metadata[key]), arrays


def verify(description: Description, arrays: Arrays) -> None:
    if description.pop("checksum") != checksum(description, arrays):
        raise ValueError("it fails its checksum")


def checksum(description: Description, arrays: Arrays) -> int:
    crc = crc32c(np.frombuffer(json.dumps(description, sort_keys=True).encode(), np.uint8), 0)
    for name in sorted(arrays):
        crc = crc32c(arrays[name].reshape(-1).view(np.uint8), crc)
    return crc


def _metadata(key: str, description: Description, arrays: Arrays) -> dict[str, str]:
    whole = description | {"checksum": checksum(description, arrays)}
    return {key: json.dumps(whole, sort_keys=True)}
