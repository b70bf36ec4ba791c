from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import options
from fasttext_app.storage.outputs import check_outputs


def export(
    model: options.ModelFile,
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="Ends with .safetensors (our format), .onnx, .bin (fastText's) or .vec (word "
            "vectors).",
        ),
    ],
    threads: options.Threads = None,
    verify: options.Verify = True,
) -> None:
    """Convert a model to ONNX, or to or from fastText's format, or write its word vectors."""
    from fasttext_app.export.formats import export_model
    from fasttext_app.model.loading import load_classifier

    check_outputs([out], [model])
    export_model(load_classifier(model, verify), out, threads)
