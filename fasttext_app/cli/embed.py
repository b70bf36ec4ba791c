from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fasttext_app.cli import options
from fasttext_app.files import check_writable


def embed(
    model: options.ModelFile,
    out: Annotated[Path, Option(metavar="FILE", help="Ends with .npy or .parquet.")],
    inputs: Annotated[
        list[Path] | None,
        Argument(metavar="[INPUT...]", help="Files of texts. By default standard input."),
    ] = None,
    threads: options.Threads = None,
) -> None:
    """Write a vector for each row of input, in order."""
    from fasttext_app.loading import load_classifier
    from fasttext_app.model.vector_file import write_vectors
    from fasttext_app.model.vectors import batch_vectors
    from fasttext_app.sources.inputs import read_texts

    check_writable(out, [model, *(inputs or [])])
    batches = read_texts(inputs or [Path("-")])
    classifier = load_classifier(model)
    write_vectors(batch_vectors(classifier, batches, threads), classifier.output.shape[1], out)
