"""What is wrong with a data set: its balance, copies, conflicts, leaks and likely wrong labels."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.data.batch import DatasetStats
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import training_dataset
from fasttext_app.data.splits import dataset_keys, folds, row_keys, text_keys
from fasttext_app.errors import UserError
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.native.arrow import offsets_of
from fasttext_app.ragged import Ragged, row_numbers, row_range
from fasttext_app.tasks.losses import loss_named
from fasttext_app.tasks.targets import true_labels
from fasttext_app.training.defaults import loss_for
from fasttext_app.training.fit import fit_fold
from fasttext_app.training.job import TrainingJob

NO_LABEL = "(none)"  # What is suggested for a row that should have no label.
_SCORES_AT_ONCE = 2**20
# A model that is slow to learn fits the wrong labels least.
_CAUTIOUS = {"epochs": 3, "lr": 1.0, "margin": True, "relevance": False, "output_lr_scale": 0.0}


@frozen
class Row:
    file: str
    line: int
    text: str
    labels: list[str]


@frozen
class Suspect(Row):
    suggested: str
    margin: float  # How much likelier the suggestion is than the likeliest of the row's labels.


@frozen
class DataCheck:
    """What `check` found. Texts are the same if they have the same tokens.

    Each list has its first few entries.
    """

    examples: int
    labels: dict[str, int]  # Commonest first.
    duplicate_count: int  # Rows that repeat an earlier row's text.
    duplicates: list[list[Row]]
    conflict_count: int  # Texts whose copies have different labels.
    conflicts: list[list[Row]]
    overlap_count: int | None  # Test rows whose text is also in the data.
    overlap: list[list[Row]]  # A test row, then its first copy in the data.
    suspects: list[Suspect]  # The likeliest to be mislabelled first.


class _Rows:
    def __init__(self, batches: list[Batch]) -> None:
        self._batches = batches
        self._ends = offsets_of([len(batch) for batch in batches])

    def __getitem__(self, number: int) -> Row:
        at = int(np.searchsorted(self._ends, number, "right")) - 1
        batch = self._batches[at]
        row = int(number - self._ends[at])
        text = batch.texts[row].as_py()
        labels = batch.labels[row].as_py()
        probabilities = batch.probabilities_of(slice(row, row + 1))
        true = true_labels(Ragged(np.arange(len(labels)), [0, len(labels)], probabilities))
        file, line = batch.place_of(row)
        return Row(file, line or 1, text, [labels[n] for n in true.values])


def check_data(
    data: Iterable[Batch], test: Iterable[Batch] | None, config: Config, top: int
) -> DataCheck:
    if top < 0:
        raise UserError(f"top must be 0 or more, not {top}.")
    batches = list(data)
    dataset = training_dataset(iter(batches), config)
    rows = _Rows(batches)
    all_keys = dataset_keys(dataset)
    keys, firsts, groups, sizes = np.unique(
        all_keys, return_index=True, return_inverse=True, return_counts=True
    )
    members = Ragged(np.argsort(groups, kind="stable"), offsets_of(sizes))
    repeated = np.flatnonzero(sizes > 1)
    label_keys = np.concatenate([row_keys(true_labels(b.labels)) for b in dataset.batches()])
    conflicting = np.unique(groups[label_keys != label_keys[firsts][groups]])

    def listed(chosen: NDArray[np.int64]) -> list[list[Row]]:
        early = chosen[np.argsort(firsts[chosen])][:top]
        return [[rows[n] for n in row_range(members, at, at + 1).values] for at in early]

    overlap_count = None
    overlap = []
    if test is not None:
        others = list(test)
        encoder = dataset.encoder
        ids = (encoder.encode_batch(batch) for batch in others)
        their_keys = np.concatenate([text_keys(each, encoder.stride) for each in ids])
        shared = np.flatnonzero(np.isin(their_keys, keys))
        copies = firsts[np.searchsorted(keys, their_keys[shared[:top]])]
        overlap_count = len(shared)
        overlap = [
            [_Rows(others)[int(a)], rows[int(b)]] for a, b in zip(shared, copies, strict=False)
        ]

    margins, suggested = _cross_validate(dataset, all_keys, config)
    doubted = np.argsort(-margins, kind="stable")[: min(top, int((margins > 0).sum()))]
    names = dataset.label_names
    choices = [*names, NO_LABEL]
    return DataCheck(
        len(dataset),
        dict(zip(names, dataset.stats.label_counts.tolist(), strict=True)),
        len(dataset) - len(keys),
        listed(repeated),
        len(conflicting),
        listed(conflicting),
        overlap_count,
        overlap,
        [
            Suspect(**vars(rows[int(n)]), suggested=choices[suggested[n]], margin=float(margins[n]))
            for n in doubted
        ],
    )


def _cautious(config: Config, stats: DatasetStats) -> Config:
    """Fill in the settings that are left open. Scores under `hs` and `ns` are not comparable."""
    values = config.values()
    if loss_named(loss_for(config.training, stats)).batched:
        return config.changed(epochs=values["epochs"] or _CAUTIOUS["epochs"], shortlist=False)
    changes: dict[str, object] = {k: v for k, v in _CAUTIOUS.items() if values[k] is None}
    if config.training.loss and loss_named(config.training.loss).sampler:
        changes["loss"] = None
    if config.training.init == "uniform":  # The output starts at zero, so it must learn.
        changes.pop("output_lr_scale", None)
        changes.pop("lr", None)
    return config.changed(**changes)


def _cross_validate(
    dataset: EncodedDataset, keys: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, by a model that never saw it: its best other label's lead, and that label.

    If the model may give no label, that is one more label, the last, which always scores 0.
    """
    job = TrainingJob(_cautious(config, dataset.stats), quiet=True)
    margins = np.zeros(len(dataset))
    suggested = np.zeros(len(dataset), np.int64)
    step = max(1, _SCORES_AT_ONCE // len(dataset.label_names))
    for held in folds(dataset, config.training.seed):
        model, validation = fit_fold(dataset, held, job)
        rows = np.flatnonzero(np.isin(keys, held.keys))
        for whole in validation.batches():
            for batch in (whole.slice(at, at + step) for at in range(0, len(whole), step)):
                scores = model.scores(batch.ids)
                targets = true_labels(batch.labels)
                cells = row_numbers(targets), targets.values
                none = -np.inf if model.task.min_labels else 0
                given = np.where(targets.lengths(), -np.inf, -none).astype(np.float32)
                np.maximum.at(given, cells[0], scores[cells])
                scores[cells] = -np.inf
                scores = np.column_stack([scores, np.where(targets.lengths(), none, -np.inf)])
                here, rows = np.split(rows, [len(batch)])
                margins[here] = scores.max(axis=1) - given
                suggested[here] = scores.argmax(axis=1)
        del model  # It is freed before the next fold trains.
    return margins, suggested
