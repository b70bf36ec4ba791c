"""fastText's `quantize`: from the content of a `.bin` to that of an `.ftz`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fasttext_app.compat.arguments import Arguments, QuantizeArguments
from fasttext_app.compat.centroids import quantized
from fasttext_app.compat.reading import is_end
from fasttext_app.compat.training import retrain
from fasttext_app.errors import UserError
from fasttext_app.features.tokens import as_tokens
from fasttext_app.model.fasttext import codec
from fasttext_app.model.fasttext.codec import SUPERVISED, Entries, ModelFile, Quantized
from fasttext_app.model.tables import row_lengths
from fasttext_app.native import arrow
from fasttext_app.training.callbacks import Observer

_OUTPUT_STEP = 2


def quantize(
    stored: ModelFile,
    options: QuantizeArguments,
    arguments: Arguments,
    observe: Observer | None = None,
) -> ModelFile:
    """Make a quantised model, as `fasttext quantize` does.

    `arguments` gives the threads, and for retraining the input, epochs and rate.
    """
    if stored.header.model != SUPERVISED:
        raise UserError("Only a supervised model can be quantised.")
    if isinstance(stored.input, Quantized):
        raise UserError("The model is quantised already. Start from its .bin.")
    if options.retrain and not arguments.input:
        raise UserError("retrain needs the training file as input.")
    order = _by_importance(stored)
    if 0 < options.cutoff < len(order):
        stored = _pruned(stored, np.sort(order[: options.cutoff]))
        if options.retrain:
            stored = retrain(stored, arguments, observe)
    threads = arguments.threads
    output = codec.dense(stored.output)
    return replace(
        stored,
        input=quantized(codec.dense(stored.input), options.dsub, options.qnorm, threads),
        output=quantized(output, _OUTPUT_STEP, options.qnorm, threads) if options.qout else output,
    )


def cutoff_for(stored: ModelFile, options: QuantizeArguments, size: int) -> int:
    """The most rows with which the quantised file takes at most `size` bytes. It may be 0."""
    order = _by_importance(stored)
    one_row = quantize(stored, replace(options, cutoff=1, retrain=False), Arguments(""))
    code_bytes = -(-stored.header.dim // options.dsub) + options.qnorm
    sizes = np.cumsum(codec.entry_sizes(stored.words, order) + code_bytes)
    return int(np.searchsorted(sizes - sizes[0], size - codec.size_of(one_row), "right"))


def _by_importance(stored: ModelFile) -> NDArray[np.int64]:
    """The row indices: that of `</s>` first, then the others by falling norm."""
    lengths = row_lengths(codec.dense(stored.input))
    if not np.isfinite(lengths).all():
        raise UserError("A weight of the model is not a number. Copy or train it again.")
    lengths[np.flatnonzero(is_end(as_tokens(stored.words.names)))] = np.inf
    return np.argsort(-lengths, kind="stable")


def _pruned(stored: ModelFile, rows: NDArray[np.int64]) -> ModelFile:
    names, counts = stored.words
    words = rows[rows < len(names)]
    buckets = rows[rows >= len(names)] - len(names)
    return replace(
        stored,
        words=Entries(names.take(arrow.from_numpy(words)), counts[words]),
        kept_buckets=buckets.astype(np.int32),
        input=codec.dense(stored.input)[rows],
    )
