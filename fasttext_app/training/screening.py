"""Reading a data set past its task's `Screen`, which finds targets that are not to be believed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from fasttext_app.data.batch import EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource
from fasttext_app.io.batch import Batch
from fasttext_app.tasks.task import Task
from fasttext_app.training.example_weights import recounted


def screened(
    data: DataSource, read: Callable[[DataSource], EncodedDataset], task: Task
) -> EncodedDataset:
    """The data set that `read` makes. An example with a stray target gets a weight of 0."""
    screen = task.screen()
    if screen is None:
        return read(data)

    as_written = False  # Whether the user vouches for the targets.

    def noted(batch: Batch) -> Batch:
        nonlocal as_written
        as_written |= batch.as_written
        screen.note(batch.parsed, batch.weights, batch.origin, batch.lines)
        return batch

    def corrected(batch: EncodedBatch) -> EncodedBatch:
        targets, is_believed = screen.corrected(batch.targets)
        return replace(batch, targets=targets, sample_weight=batch.weights() * is_believed)

    origin = "the data"
    if isinstance(data, PreparedFolder):
        origin = str(data.path)
    elif isinstance(data, Iterator):
        data = map(noted, data)
    else:  # `read` keeps data that can be read again, so it must get the data itself.
        for batch in data:
            noted(batch)
    dataset = read(data)
    if as_written:
        return dataset
    counted = [batch.targets.select(batch.weights() > 0) for batch in dataset.batches()]
    if counted and screen.fit(task.targets.concatenate(counted), origin):
        return recounted(dataset.map(corrected))
    return dataset
