from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import groups, options
from fasttext_app.storage.outputs import check_outputs, readers_of


@groups.takes(reading=groups.TEXTS)
def embed(
    model: options.ModelFile,
    out: Annotated[Path, Option(metavar="FILE", help="The .npy or .parquet file to write.")],
    inputs: options.Texts = None,
    clean: options.Clean = None,
    threads: options.Threads = None,
    verify: options.Verify = True,
    *,
    reading: groups.Values,
) -> None:
    """Write a vector for each row of input, in order."""
    from fasttext_app.api.arguments import reading_of
    from fasttext_app.io.inputs import read_texts
    from fasttext_app.io.vector_file import write_vectors
    from fasttext_app.model.loading import load_classifier
    from fasttext_app.model.vectors import batch_vectors

    inputs = inputs or ["-"]
    check_outputs([out], [model, *inputs])
    classifier = load_classifier(model, verify, clean=clean)
    batches = read_texts(inputs, reading_of(reading, classifier.text_columns))
    write_vectors(
        batch_vectors(classifier, batches, threads), classifier.width, out, readers_of(inputs)
    )
