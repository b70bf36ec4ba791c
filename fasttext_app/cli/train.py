import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from fasttext_app.cli import console, groups, options
from fasttext_app.cli.options import setting
from fasttext_app.files import check_writable

log = logging.getLogger(__name__)


@groups.takes(reading=groups.EXAMPLES, features=groups.FEATURES)
def train(
    inputs: options.Labelled,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    valid: Annotated[
        Path | None, Option(metavar="INPUT", help="Labelled text to score after each epoch.")
    ] = None,
    config: options.ConfigFile = None,
    dim: Annotated[
        int | None, setting("The table's width. By default it follows the labels.", "N", "Model")
    ] = None,
    epochs: Annotated[int | None, setting("Passes over the data.", "N", "Model")] = None,
    lr: Annotated[
        float | None, setting("The first learning rate. It falls to 0.", "X", "Model")
    ] = None,
    loss: Annotated[
        str | None, setting("By default ova if texts have several labels.", "softmax|ova", "Model")
    ] = None,
    device: Annotated[
        str | None, setting("auto takes a GPU for a large job.", "auto|cpu|cuda", "Running")
    ] = None,
    engine: Annotated[
        str | None,
        setting("auto takes the device's fastest.", "auto|numba|torch|triton", "Running"),
    ] = None,
    threads: options.Threads = None,
    seed: options.Seed = None,
    *,
    reading: groups.Flags,
    features: groups.Flags,
) -> None:
    """Train a classifier on labelled text."""
    from fasttext_app import api

    check_writable(
        out, [*inputs, valid, config, reading["labels_file"], features["tokenizer_model"]]
    )
    with console.progress_bar() as progress:
        model = api.train(
            inputs,
            valid=valid,
            config=config,
            progress=progress,
            dim=dim,
            epochs=epochs,
            lr=lr,
            loss=loss,
            device=device,
            engine=engine,
            threads=threads,
            seed=seed,
            **reading,
            **features,
        )
    model.save(out)
    log.info(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
