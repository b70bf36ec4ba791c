"""A pretrained model's folder: downloading it, and what its files say without running anything."""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from fasttext_app.errors import UserError, first_line, option, require

# Weights, configuration and tokenizers: never code.
_MODEL_FILES = ("*.json", "*.txt", "*.model", "*.codes", "*.spm", "*.jinja", "*.safetensors")
_OLDER_WEIGHTS = "*pytorch_model*.bin"
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*")
_DOCUMENTS = ("readme", "license", "licence", "notice")


def downloaded(name: str) -> Path:
    """The folder of a model on the Hugging Face hub."""
    if name.startswith((".", "/", "~")) or Path(name).suffix in (".vec", ".bin", ".ftz"):
        raise UserError(f"The teacher {name} does not exist. Check the path.")
    hub = require("huggingface_hub", "A teacher", extra="teacher")

    def download(*patterns: str) -> Path:
        options = {"allow_patterns": list(patterns), "ignore_patterns": list(_OTHER_RUNTIMES)}
        return Path(hub.snapshot_download(name, **options))

    try:
        folder = download(*_MODEL_FILES)
        if not any(folder.rglob("*.safetensors")):
            download(_OLDER_WEIGHTS)
    except Exception as error:  # The hub's client and its HTTP library each have their own kinds.
        if getattr(error, "errno", None) in (errno.EACCES, errno.EROFS, errno.ENOSPC):
            remedy = "Set HF_HOME to a folder that has room and can be written"
        else:
            remedy = "Check the name and the network"
        raise UserError(
            f"The teacher {name} is not a folder here, and the Hugging Face hub did not give it "
            f"({first_line(error)}). {remedy}, or name a folder that holds the model."
        ) from error
    return folder


def checked_kind(folder: Path) -> Literal["static", "classifier", "encoder"]:
    """What the folder holds. A model that needs code of its own is refused."""
    config = _json(folder / "config.json")
    modules = _json(folder / "modules.json")
    if not config and not modules:
        raise UserError(
            f"{folder} has no config.json, so it is not a model. Check {option('teacher')}."
        )
    if _needs_own_code(folder):
        raise UserError(
            f"The teacher in {folder} needs code of its own, which is never run. Name a model "
            "whose config.json has no auto_map, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    classes = {module["type"].rpartition(".")[2] for module in modules}
    if classes & {"Router", "Asym"}:
        raise UserError(
            f"The teacher in {folder} has several encoders, as for queries and documents. Name "
            "the subfolder of the one to learn from."
        )
    if "StaticEmbedding" in classes or config.get("model_type") == "model2vec":
        return "static"
    architectures = config.get("architectures") or ()
    if any(name.endswith("ForSequenceClassification") for name in architectures):
        return "classifier"
    return "encoder"


def module_folders(folder: Path) -> list[Path]:
    """Where each module of a sentence encoder is. A plain transformer is one module."""
    return [folder / module["path"] for module in _json(folder / "modules.json")] or [folder]


def fingerprint(folder: Path) -> str:
    """The paths, sizes and times of the files that decide the model's outputs."""
    files = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        is_document = path.name.lower().startswith(_DOCUMENTS)
        is_read = any(map(name.match, (*_MODEL_FILES, _OLDER_WEIGHTS)))
        if is_read and not is_hidden and not is_document and path.is_file():
            status = path.stat()
            files.append((str(name), str(path.resolve()), status.st_size, status.st_mtime_ns))
    return json.dumps(files)


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Turn another library's failure to load the model into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each library has its own kinds.
        raise UserError(
            f"Cannot load the teacher in {folder}: {first_line(error)}. Download it again, or "
            "name another. Code that comes with a model is never run."
        ) from error


def _needs_own_code(folder: Path) -> bool:
    # sentence-transformers imports the classes that a model's files name.
    for module in _json(folder / "modules.json"):
        if not module["type"].startswith("sentence_transformers."):
            return True
    for own in {folder, *module_folders(folder)}:
        config = _json(own / "config.json")
        # transformers would run its own class for the `model_type`, which is another model.
        if config.get("auto_map") or _json(own / "tokenizer_config.json").get("auto_map"):
            return True
        # A layer's activation is a class to import. A transformer's is a name such as "gelu".
        activation = str(config.get("activation_function", ""))
        if "." in activation and not activation.startswith("torch."):
            return True
    return False


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
