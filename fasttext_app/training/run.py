"""A training run from start to end."""

import logging
from collections.abc import Callable

from fasttext_app.config import Config, Training, show
from fasttext_app.engines.choice import choose_runtime, proven, start_engine
from fasttext_app.engines.interface import State
from fasttext_app.evaluation.evaluate import encoded, evaluate_ids, report_unseen
from fasttext_app.features.corpus import Corpus
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.weights import Weigher
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset
from fasttext_app.training import defaults
from fasttext_app.training.finish import finish
from fasttext_app.training.loop import Observer, run_epochs
from fasttext_app.training.start import initial_state, make_examples, make_weigher

log = logging.getLogger(__name__)

_CHUNK_WORK = 2e8  # Multiplications a thread between checks for Ctrl-C: about a tenth of a second.
_STEP_WORK = 16  # What fetching a row or turning a score into a probability costs besides.
_FUSED_CHUNK = 256  # Steps. It is a whole number of graphs, so none is padded.


def train_classifier(
    corpus: Corpus,
    valid: Dataset | None,
    config: Config,
    observe: Observer | None,
    start: Callable[[Corpus, Weigher, Training], State] = initial_state,
) -> Classifier:
    """Uses up the corpus's ids. `start` makes the untrained model."""
    threads = thread_count(config.runtime.threads)
    encoder, names, index = corpus.encoder, corpus.label_names, LabelIndex(corpus.label_names)
    valid_parts = [] if valid is None else list(encoded(valid, encoder, index, threads))

    settings = defaults.for_data(config.training, corpus)
    weigher = make_weigher(corpus, config.bags, settings)
    state = start(corpus, weigher, settings)
    examples = make_examples(corpus, weigher, threads)
    epoch_work = sum(
        (len(bags.values) + len(examples) * len(names)) * (table.shape[1] + _STEP_WORK)
        for bags, table in zip(examples.bags, state.tables, strict=True)
    )
    assert settings.epochs
    runtime = choose_runtime(config.runtime, settings, epoch_work * settings.epochs)
    settings = defaults.for_engine(settings, runtime.engine, len(examples))
    runtime = proven(runtime, settings, state)
    assert runtime.threads and settings.batch_size
    log.info(
        f"{len(corpus):,} examples, {len(names):,} labels, {len(weigher.row_ids):,} table rows. "
        f"dim {settings.dim}, {settings.loss}, {settings.epochs} epochs from lr {settings.lr:.3g}, "
        f"word n-grams {encoder.settings.word_ngrams}, "
        f"character n-grams {show(encoder.settings.char_ngrams)}."
    )
    log.info(
        f"Training on {runtime.device} with the {runtime.engine} engine, "
        f"{runtime.threads} thread{'s' * (runtime.threads > 1)}."
    )
    engine = start_engine(runtime, settings, state)

    def classifier() -> Classifier:
        now = engine.state()
        return Classifier(encoder, weigher, names, settings, now.tables, now.output, now.bias)

    batches = _CHUNK_WORK * runtime.threads * len(examples) / epoch_work / settings.batch_size
    steps = _FUSED_CHUNK if runtime.engine == "triton" else max(int(batches), runtime.threads)
    for epoch in run_epochs(engine, examples, settings, steps * settings.batch_size, observe):
        if valid_parts:
            scores = evaluate_ids(classifier(), valid_parts, index, 1, 0.0, threads)
            if epoch == 1:
                report_unseen(scores)
            log.info(
                f"Epoch {epoch}: validation P@1 {scores.precision_at_k:.4f}, "
                f"macro F1 {scores.macro_f1:.4f}."
            )
    del examples
    return finish(classifier(), corpus.frequencies, threads)
