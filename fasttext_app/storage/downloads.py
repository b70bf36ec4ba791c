"""A model that is named by a URL: on the Hugging Face hub, or on any store that fsspec knows."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import unquote

from fasttext_app.errors import UserError, first_line, require
from fasttext_app.storage.files import PathLike

_HUB_FILE = r"""(?x)
    hf:// (?:(?P<kind>model|dataset|space)s/)?+ (?P<repository>[^/@]+/[^/@]+)
    (?:@(?P<revision>refs/(?:pr|convert)/[^/]+ | [^/]+))? / (?P<name>.+)"""
_copied_from: dict[Path, str] = {}  # The URL to show for each copy that is in use.


def is_url(name: PathLike) -> bool:
    return "://" in os.fspath(name)


def shown(name: PathLike) -> str:
    """A path or URL to put in a message. A URL loses its login and its signature."""
    if not is_url(name):
        return _copied_from.get(Path(name), str(Path(name)))
    from fasttext_app.storage.places import Place

    return str(Place.of(name))


@contextmanager
def model_on_disk(name: PathLike) -> Iterator[Path]:
    """The file itself, its copy in the hub's cache, or a copy that lasts as long as the block.

    An error in the block names the URL, not the copy. A model that is mapped outlives the copy.
    """
    if not is_url(name):
        yield Path(name)
        return
    from fasttext_app.storage.places import Place

    place = Place.of(name)
    is_cached = place.protocol == "hf://" and not place.path.startswith("buckets/")
    with nullcontext(_from_hub(place.url)) if is_cached else place.on_disk() as path:
        _copied_from[path] = str(place)
        try:
            yield path
        except UserError as error:
            error.args = (str(error).replace(str(path), str(place)),)
            raise
        finally:
            _copied_from.pop(path, None)


def local_archive(url: str) -> Path | None:
    """The file on this disk that a URL such as `zip://model.bin::models.zip` reads."""
    last = url.rpartition("::")[2].removeprefix("file://")
    return None if is_url(last) else Path(last)


def _from_hub(url: str) -> Path:
    """Get a file from the Hugging Face cache, downloading it if that copy is not current."""
    if not (parts := re.fullmatch(_HUB_FILE, url)):
        raise UserError(
            f"{url} does not name a file. Write hf://OWNER/REPO/FILE, or "
            "hf://OWNER/REPO@REVISION/FILE."
        )
    hub = require("huggingface_hub", "A model at hf://", extra="hub")
    revision = parts["revision"] and unquote(parts["revision"])
    try:
        path = hub.hf_hub_download(
            parts["repository"], parts["name"], repo_type=parts["kind"], revision=revision
        )
    except Exception as error:  # The hub's client and its HTTP library each have their own kinds.
        raise UserError(
            f"The Hugging Face hub did not give {url} ({first_line(error)}). Check the name and "
            "the network. For a private model, set HF_TOKEN."
        ) from error
    return Path(path)
