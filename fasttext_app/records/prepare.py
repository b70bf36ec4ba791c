"""Raw text to a prepared folder."""

import logging
from pathlib import Path

from fasttext_app.config import Config
from fasttext_app.errors import UserError
from fasttext_app.features.corpus import corpus_like
from fasttext_app.features.encoder import Encoder
from fasttext_app.native.threads import thread_count
from fasttext_app.records.dataset import Dataset, Prepared, training_corpus
from fasttext_app.records.folder import check_destination, write_folder

log = logging.getLogger(__name__)


def prepare_folder(
    data: Dataset,
    folder: Path,
    like: tuple[Encoder, list[str]] | None,
    shards: int | None,
    config: Config,
) -> None:
    """`like` is the features and labels to reuse, if any."""
    if isinstance(data, Prepared):
        raise UserError(f"{data.folder} is prepared already. Give the raw text.")
    check_destination(folder, shards)
    threads = thread_count(config.runtime.threads)
    corpus = corpus_like(data, *like, threads) if like else training_corpus(data, config, threads)
    count = write_folder(folder, corpus, shards, config.training.seed, threads)
    log.info(
        f"Wrote {len(corpus):,} examples with {len(corpus.label_names):,} labels to {folder}, "
        f"in {count:,} shard{'s' * (count > 1)}."
    )
