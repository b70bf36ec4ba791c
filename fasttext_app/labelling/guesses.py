"""What a model of the answers so far makes of every text in the pool."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.data.sources import training_dataset
from fasttext_app.frozen import frozen
from fasttext_app.io.memory import read_memory
from fasttext_app.labelling.sample import Answer
from fasttext_app.native import arrow
from fasttext_app.teaching.labellers import LinearHead
from fasttext_app.teaching.teachers import Floats
from fasttext_app.training.fit import fit
from fasttext_app.training.job import TrainingJob

RANKED = 12  # How many of each text's likeliest answers are kept.
_CELLS_AT_ONCE = 2**22  # Texts × labels.

Labels = tuple[str, ...]


@frozen
class Guesses:
    classes: list[Labels]  # Each is one label, or empty for "none".
    ranked: NDArray[np.int32]  # Texts × at most `RANKED` classes, the likeliest first.
    probabilities: Floats  # Of those classes. They are not calibrated.

    def best(self, place: int) -> Labels:
        return self.classes[self.ranked[place, 0]]

    def likeliest(self, place: int) -> list[Labels]:
        return [self.classes[number] for number in self.ranked[place]]

    def margins(self) -> Floats:
        """How far each text's best class is ahead of its second, from 0 to 1."""
        first, second = self.probabilities[:, 0], self.probabilities[:, 1]
        return (first - second) / (first + second + 1e-12)


def classes_of(labels: Labels) -> list[Labels]:
    """A class for each label, or else the one for "none"."""
    return [(label,) for label in labels] if labels else [labels]


def guess(
    texts: list[str],
    embeddings: Floats | None,
    answers: Mapping[int, Answer],
    count: int,
    config: Config,
) -> Guesses | None:
    """Learn the `answers`, which are by place in `texts`, and guess for the first `count` texts.

    There are no guesses until the answers have two classes, nor for values.
    """
    rows = {
        place: classes_of(answer) for place, answer in answers.items() if isinstance(answer, tuple)
    }
    classes = sorted({each for own in rows.values() for each in own})
    if len(classes) < 2:
        return None
    codes = {each: f"c{number}" for number, each in enumerate(classes)}  # "None" is a class too.
    targets = [[codes[each] for each in own] for own in rows.values()]
    names, probabilities_of = _learned(texts, embeddings, list(rows), targets, config)

    ranked = []
    probabilities = []
    step = max(1, _CELLS_AT_ONCE // len(names))
    for start in range(0, count, step):
        found = probabilities_of(slice(start, min(start + step, count)))
        order = np.argsort(-found, axis=1, kind="stable")[:, :RANKED]
        ranked.append(order.astype(np.int32))
        probabilities.append(np.take_along_axis(found, order, axis=1))
    by_code = dict(zip(codes.values(), classes, strict=True))
    learned = [by_code[name] for name in names]
    return Guesses(learned, np.concatenate(ranked), np.concatenate(probabilities))


def _learned(
    texts: list[str],
    embeddings: Floats | None,
    places: list[int],
    targets: list[list[str]],
    config: Config,
) -> tuple[list[str], Callable[[slice], Floats]]:
    """The labels, and their probabilities for some of `texts`, as training would learn them."""
    examples = list(read_memory([texts[place] for place in places], targets))
    dataset = training_dataset(examples, config)
    if embeddings is not None:
        head = LinearHead(dataset, embeddings[places], config)
        return head.labels, lambda some: head.probabilities(texts[some], embeddings[some])
    model = fit(dataset, TrainingJob(config, quiet=True)).model

    def probabilities(some: slice) -> Floats:
        return model.probabilities(model.encoder.encode(arrow.strings(texts[some])))

    return model.labels, probabilities
