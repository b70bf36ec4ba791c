"""Download a public data set, check it, and split it into `train.txt` and `test.txt`."""

import hashlib
import http.client
import io
import sys
import tarfile
import tempfile
import tomllib
import urllib.request
from pathlib import Path
from typing import Any

import typer
from tqdm import tqdm

from fasttext_app.errors import UserError
from fasttext_app.io.inputs import read_examples
from fasttext_app.io.options import ReadOptions
from fasttext_app.storage.files import replacing

CATALOGUE = Path(__file__).parent.parent / "data" / "datasets.toml"


def fetch(name: str, folder: Path, source: str = "", catalogue: Path = CATALOGUE) -> None:
    """`source` stands in for the download: a local file, a folder, or a server's address."""
    known = tomllib.loads(catalogue.read_text("utf-8"))
    if name not in known:
        raise UserError(
            f"Put train.txt and test.txt in {folder}, or use one of {', '.join(known)}."
        )
    splits = {}
    for file in known[name]:
        splits |= _split(_verified(_locate(file["url"], source), file["checksum"]), file)
    for split, content in splits.items():  # Only now that every file has passed its check.
        with replacing(folder / f"{split}.txt") as draft:
            draft.write_bytes(content)


def _locate(url: str, source: str) -> str:
    if not source or "://" in source:
        return source + Path(url).name * source.endswith("/") or url
    path = Path(source).expanduser().resolve()
    return (path / Path(url).name if path.is_dir() else path).as_uri()


def _verified(url: str, checksum: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            size = int(response.headers.get("Content-Length") or 0)
            with tqdm.wrapattr(response, "read", total=size, desc=Path(url).name) as reader:
                content = b"".join(iter(lambda: reader.read(2**16), b""))
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Could not get {url}: {error}. SOURCE= names a local copy.") from error
    algorithm, expected = checksum.split(":")
    if (found := hashlib.new(algorithm, content).hexdigest()) != expected:
        raise UserError(f"{url} has the checksum {found}, not {expected}. Download it again.")
    return content


def _split(content: bytes, file: dict[str, Any]) -> dict[str, bytes]:
    if "member" not in file:
        return {file["split"]: _as_lines(content, file)}
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        member = archive.extractfile(file["member"])
        assert member
        lines = member.readlines()
    return {split: b"".join(lines[start:stop]) for split, (start, stop) in file["splits"].items()}


def _as_lines(content: bytes, file: dict[str, Any]) -> bytes:
    """A CSV file in fastText's format."""
    lines, names = [], file.get("label_names", {})
    with tempfile.NamedTemporaryFile(suffix=".csv") as copy:
        copy.write(content)
        copy.flush()
        for batch in read_examples([Path(copy.name)], ReadOptions(**file.get("columns", {}))):
            for text, (label,) in zip(
                batch.texts.to_pylist(), batch.labels.to_pylist(), strict=True
            ):
                lines.append(f"__label__{names.get(label, label)} {' '.join(text.split())}\n")
    return "".join(lines).encode()


if __name__ == "__main__":
    try:
        typer.run(fetch)
    except UserError as error:
        sys.exit(f"Error: {error}")
