"""Writing a model in the format that a file's extension names."""

from pathlib import Path

from fasttext_app.errors import UserError, require
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.convert import to_file
from fasttext_app.model.fasttext.vec import write_word_vectors
from fasttext_app.native.threads import thread_count
from fasttext_app.storage.files import check_writable
from fasttext_app.storage.outputs import ONNX_MODEL


def export_model(model: Classifier, path: Path, threads: int | None = None) -> None:
    check_writable(path)
    model.check_weights()
    match path.suffix.lower():
        case ".safetensors":
            file.save(model, path)
        case ".bin":
            codec.write(to_file(model), path, model.readers)
        case ".vec":
            write_word_vectors(model, path, thread_count(threads))
        case ".onnx":
            ONNX_MODEL.check(path)
            require("onnx", "Writing an ONNX file", "onnx")
            from fasttext_app.export.onnx.export import write

            write(model, path)
        case _:
            raise UserError(
                f"{path} names no format. End it with .safetensors, .onnx, .bin or .vec."
            )
