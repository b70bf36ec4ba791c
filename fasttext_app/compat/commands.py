"""What fastText's commands compute, in its output formats."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fasttext_app.compat.arguments import CommandLine
from fasttext_app.compat.prediction import LinePredictor
from fasttext_app.compat.reading import ParsedLines, read_blocks
from fasttext_app.errors import UserError, printable
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.convert import open_model
from fasttext_app.model.fasttext.digits import format_rows
from fasttext_app.model.fasttext.vec import vector_lines, write_vec, write_word_vectors
from fasttext_app.model.vectors import text_vectors, word_vectors
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import weights_of
from fasttext_app.storage.outputs import FASTTEXT_MODEL, WORD_VECTORS, check_outputs, readers_of
from fasttext_app.storage.places import STDIN

if TYPE_CHECKING:
    from fasttext_app.training.callbacks import Observer


_PROBABILITY_DIGITS = 6

Output = Iterator[bytes | memoryview]


def supervised(flags: CommandLine, observe: "Observer | None") -> None:
    """Write `PREFIX.bin`, `PREFIX.vec` and, if asked, the output matrix as `PREFIX.output`.

    Autotuning to a size writes `PREFIX.ftz` in place of the first.
    """
    from fasttext_app.compat.autotune import train_or_tune

    arguments = flags.arguments
    inputs = arguments.input, arguments.pretrainedVectors, arguments.autotuneValidationFile
    small = arguments.autotuneValidationFile and arguments.autotuneModelSize
    endings = ["ftz" if small else "bin", "vec"]
    if flags.save_output:
        endings.append("output")
    paths = [Path(f"{flags.output}.{ending}") for ending in endings]
    check_outputs(paths, inputs)
    FASTTEXT_MODEL.check(paths[0])
    for path in paths[1:]:
        WORD_VECTORS.check(path)
    model, stored, _ = train_or_tune(arguments, flags.given, flags.quantization.dsub, observe)
    model = replace(model, readers=readers_of(inputs))
    codec.write(stored, paths[0], model.readers)
    write_word_vectors(model, paths[1], arguments.threads)
    if flags.save_output:
        rows = model.head.weight.__getitem__
        write_vec(
            paths[2], stored.labels.names, model.width, rows, arguments.threads, model.readers
        )


def quantize(flags: CommandLine, observe: "Observer | None") -> None:
    """Read `PREFIX.bin` and write `PREFIX.ftz`."""
    from fasttext_app.compat import quantize as job

    source = Path(f"{flags.output}.bin")
    target = Path(f"{flags.output}.ftz")
    inputs = [source, flags.arguments.input]
    check_outputs([target], inputs)
    FASTTEXT_MODEL.check(target)
    _, stored = open_model(source)
    small = job.quantize(stored, flags.quantization, flags.arguments, observe)
    codec.write(small, target, readers_of(inputs))


def test(predictor: LinePredictor, path: str, k: int, threshold: float, by_label: bool) -> Output:
    meter = predictor.test(path, k, threshold)
    names = predictor.dictionary.labels.words.view(pa.large_binary()).to_pylist()
    if not meter.examples:
        known = printable(b" ".join(names[:3]).decode(errors="replace"))
        raise UserError(
            f"Nothing was tested: no line of {'standard input' if path == STDIN else path} has "
            f"both a label and a text that the model knows. Write the labels as it does: {known}"
        )
    if by_label:
        for name, scores in zip(names, meter.by_label(), strict=True):
            shown = {key: "-" * 8 if math.isnan(x) else f"{x:.6f}" for key, x in scores.items()}
            line = "F1-Score : {f1score}  Precision : {precision}  Recall : {recall}   "
            yield line.format(**shown).encode() + name + b"\n"
    (count, precision, recall) = meter.totals()
    form = ".3f" if by_label else ".3g"
    yield f"N\t{count}\nP@{k}\t{precision:{form}}\nR@{k}\t{recall:{form}}\n".encode()


def predict(
    predictor: LinePredictor, path: str, k: int, threshold: float, probabilities: bool
) -> Output:
    space = arrow.string(" ")

    def lines(examples: ParsedLines) -> memoryview:
        ranked, _ = predictor.rank(examples, k, threshold)
        items = predictor.dictionary.labels.words.take(arrow.from_numpy(ranked.values))
        if probabilities:
            numbers = format_rows(weights_of(ranked)[:, np.newaxis], _PROBABILITY_DIGITS)
            items = pc.binary_join_element_wise(items, pc.ascii_rtrim_whitespace(numbers), space)
        rows = pc.binary_join(arrow.lists(items, ranked.offsets), space)
        ended = pc.binary_join_element_wise(rows, arrow.string(""), arrow.string("\n"))
        return arrow.to_bytes(ended)[0].data

    return predictor.map_file(path, lines)


def print_word_vectors(predictor: LinePredictor) -> Output:
    for block in read_blocks(STDIN):
        words = arrow.raw_strings(block.data.split())
        yield vector_lines(word_vectors(predictor.model, words), words)


def print_sentence_vectors(predictor: LinePredictor) -> Output:
    model = predictor.model
    if model.labels:
        return predictor.map_file(
            STDIN, lambda lines: vector_lines(model.vectors(lines.ids(model.encoder)))
        )
    batches = (block.data.removesuffix(b"\n").split(b"\n") for block in read_blocks(STDIN))
    return (vector_lines(text_vectors(model, arrow.raw_strings(lines))) for lines in batches)
