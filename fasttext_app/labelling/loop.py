"""The loop of active learning: learn from the answers so far, and choose what to ask next.

The choice is uncertainty herding (Bae et al. 2025). An answered text covers the texts near it. The
next question is the one that adds most cover, where a text counts more if the model is unsure of
it. So the questions are doubtful, typical of many other texts, and unlike one another.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Config
from fasttext_app.data.sources import Replay
from fasttext_app.errors import UserError, option, require
from fasttext_app.io.batch import Batch
from fasttext_app.labelling.guesses import Guesses, guess
from fasttext_app.labelling.sample import Answer, Item, sample_of
from fasttext_app.labelling.space import Space
from fasttext_app.teaching.pool import copy_keys
from fasttext_app.teaching.teachers import Floats, Teacher
from fasttext_app.training.callbacks import Observer, teacher_progress

log = logging.getLogger(__name__)

SAMPLE_TEXTS = 20_000  # Questions come from so many texts of a larger pool.
ROUND = 40  # Questions between two trainings. Later rounds are a tenth of the answers so far.
MIN_ANSWERS = 20  # With fewer, the model's doubts mean little, and every text counts alike.
EXPLORE_EVERY = 10  # One question in so many goes to the texts that are least like any answered.
SEARCH_EVERY = 4  # One in so many goes to a named label that has no rows, while there is one.
SEARCH_TRIES = 3  # The most questions spent on each named label that has no rows.
_MAX_CHARACTERS = 10_000  # The loop reads only the start of a longer text.
_DRAWN = 1500  # The size of a random draw of texts, in which herding compares all pairs.
_PICKS_PER_DRAW = 100  # Herding makes a new draw after this many picks.
_DOUBT_POWER = 4  # A text's weight has its rank by doubt, from 0 to 1, to this power.
_NOVELTY_POWER = 100  # The same for exploring, which so keeps to the newest hundredth or two.
# Quick, and with one thread the same model, and so the same questions, every time.
_SETTINGS: dict[str, Any] = {
    "solver": "sgd",
    "calibrate": False,
    "buckets": 2**19,
    "oov_buckets": 2**17,
    "device": "cpu",
    "threads": 1,
}

Answers = Mapping[int, Answer | None]  # By place. `None`: it was asked, and got no answer.
Places = NDArray[np.int64]


class Loop:
    """A pool, made ready for choosing. It keeps no answers, so threads may share it.

    A text is known by its place. The pool's sample comes first, in `items`. The labelled rows and
    the labels' names follow, and are learned from in every round.

    Args:
        pool: Texts without labels. Copies of labelled texts are left out.
        labelled: Rows that already have labels.
        names: Each label, and the text that stands for it.
        teacher: Its embeddings say which texts are alike, and help the model.
        questions: About how many will be asked.
        asked: Rows from an earlier run. They join `items`, wherever they came from.
        excluded: Other rows whose texts must not be asked about.
    """

    def __init__(
        self,
        pool: Iterable[Batch],
        labelled: Iterable[Batch] = (),
        names: Mapping[str, str] | None = None,
        teacher: Teacher | None = None,
        *,
        questions: int = 0,
        asked: Sequence[Item] = (),
        excluded: Iterable[Batch] = (),
        seed: int = 0,
        progress: Observer | None = None,
    ) -> None:
        if teacher:
            require("scipy", option("teacher"), extra="teacher")
        self.names = dict(names or {})
        self._seed = seed
        self._config = Config.load(seed=seed, **_SETTINGS)
        labelled = Replay(labelled)
        self.examples, _ = sample_of(labelled, SAMPLE_TEXTS, seed)
        keys = [copy_keys(batch) for rows in (labelled, excluded) for batch in rows if len(batch)]
        taken = np.concatenate([np.array([item.key for item in asked], np.uint64), *keys])
        # More labelled rows bring another part of a large pool, unless a teacher must read it.
        sample_seed = seed if teacher else seed + sum(map(len, keys))
        sample, rows = sample_of(pool, max(SAMPLE_TEXTS, 2 * questions), sample_seed, taken)
        if not sample and not asked:
            reason = "only copies of labelled texts" if rows else "no texts"
            raise UserError(f"The pool has {reason}. Give other texts to label.")
        log.info(f"Choosing among {len(sample):,} distinct texts of the pool's {rows:,}.")
        self.items = [*{item.key: item for item in asked}.values(), *sample]

        texts = [item.text for item in (*self.items, *self.examples)] + list(self.names.values())
        self._texts = [text[:_MAX_CHARACTERS] for text in texts]
        self._example_places = len(self.items) + np.arange(len(self.examples))
        self._name_places = dict(
            zip(self.names, range(len(texts) - len(self.names), len(texts)), strict=True)
        )
        self._embeddings = None
        if teacher:
            self._embeddings = teacher.outputs(self._texts, teacher_progress(progress, len(texts)))
        has_embeddings = teacher and not teacher.labels  # A classifier gives only a few scores.
        self._space = Space(self._texts, self._embeddings if has_embeddings else None, self._config)

    def learn(self, answers: Answers) -> Guesses | None:
        """Train on all that is known, and guess the label of each of `items`."""
        named = {place: (label,) for label, place in self._name_places.items()}
        known = self._known(answers) | named
        return guess(self._texts, self._embeddings, known, len(self.items), self._config)

    def choose(self, answers: Answers, guesses: Guesses | None, count: int) -> list[int]:
        """The places of the next `count` questions, the best first. Fewer if the pool runs out."""
        chosen = list(islice(self._questions(answers, guesses), count))
        if len(chosen) < count:  # Only near copies are left.
            chosen += self.unasked([*answers, *chosen])[: count - len(chosen)].tolist()
        return chosen

    def run(
        self, ask: Callable[[list[int]], Sequence[Answer | None]], count: int
    ) -> dict[int, Answer | None]:
        """Ask about `count` texts in rounds. `ask` is given their places, and answers for each."""
        answers: dict[int, Answer | None] = {}
        while len(answers) < min(count, len(self.items)):
            size = min(max(ROUND, len(answers) // 10), count - len(answers))
            places = self.choose(answers, self.learn(answers), size)
            answers.update(zip(places, ask(places), strict=True))
        return answers

    def unasked(self, asked: Iterable[int]) -> Places:
        return np.setdiff1d(np.arange(len(self.items)), np.fromiter(asked, np.int64))

    def fresh(self, asked: Iterable[int]) -> Places:
        """One of each group of near copies, unless one of them is labelled or was asked."""
        groups = self._space.groups
        taken = np.append(np.fromiter(asked, np.int64), self._example_places)
        places = np.arange(len(self.items))
        return places[(groups[places] == places) & ~np.isin(places, groups[taken])]

    def nearest_examples(self, place: int, count: int) -> list[Item]:
        """The labelled rows that are most like a text, the nearest first."""
        nearest = self._space.nearest(place, self._example_places, count)
        return [self.examples[other - len(self.items)] for other in nearest]

    def description(self, label: str) -> str:
        """What the user wrote beside a label's name, if anything."""
        text = self.names.get(label, "")
        is_code = not any(map(str.isalpha, label))
        return text if is_code else text.partition(": ")[2]

    def _known(self, answers: Answers) -> dict[int, Answer]:
        places = self._example_places.tolist()
        given = {place: item.answer for place, item in zip(places, self.examples, strict=True)}
        return {place: each for place, each in {**given, **answers}.items() if each is not None}

    def _questions(self, answers: Answers, guesses: Guesses | None) -> Iterator[int]:
        known = self._known(answers)
        asked = list(answers)
        random = np.random.default_rng([self._seed, len(asked) + len(self.examples)])
        closeness = self._space.closeness([*asked, *self._example_places])
        searches = self._searches(known, answers)
        while len(free := self.fresh(asked)):
            doubt = np.ones(len(free))
            if guesses and len(known) >= MIN_ANSWERS:
                doubt = _weights(1 - guesses.margins()[free], _DOUBT_POWER, random)
            novelty = _weights(1 - closeness[free], _NOVELTY_POWER, random)
            vectors = self._space.vectors
            doubtful = _Herd(vectors, closeness, free, doubt, _DRAWN, random)
            novel = _Herd(vectors, closeness, free, novelty, _PICKS_PER_DRAW, random)
            left = set(free.tolist())
            for _ in range(min(_PICKS_PER_DRAW, len(free))):
                number = len(asked) + len(self.examples) + 1
                place = None
                if number % SEARCH_EVERY == 0:
                    place = next((each for each in searches if each in left), None)
                if place is None:
                    explores = number % EXPLORE_EVERY == 0 and len(known) >= MIN_ANSWERS
                    place = (novel if explores else doubtful).best()
                doubtful.cover(place)
                novel.cover(place)
                left.remove(place)
                asked.append(place)
                yield place
            closeness = np.maximum(closeness, self._space.closeness(asked[-_PICKS_PER_DRAW:]))

    def _searches(self, known: Mapping[int, Answer], answers: Answers) -> Iterator[int]:
        """For each named label with no rows, the text nearest to its name that was not tried."""
        found = {label for each in known.values() if isinstance(each, tuple) for label in each}
        distinct = self.fresh(())
        for label, name in self._name_places.items():
            if label not in found:
                nearest = self._space.nearest(name, distinct, SEARCH_TRIES).tolist()
                yield from [place for place in nearest if place not in answers][:1]


class _Herd:
    """Greedy facility location on `size` of the `free` texts, which are drawn by their weights."""

    def __init__(
        self,
        vectors: Floats,
        closeness: Floats,
        free: Places,
        weights: np.ndarray,
        size: int,
        random: np.random.Generator,
    ) -> None:
        drawn = np.argsort(-weights / random.exponential(size=len(free)))[:size]
        self._vectors = vectors
        self._places = free[drawn]
        self._own = vectors[self._places]
        self._weights = np.sqrt(weights[drawn], dtype=np.float32)  # The draw has favoured them too.
        self._kernel = _similarity(self._own @ self._own.T)
        self._covered = _similarity(closeness[self._places])
        self._gains = self._gain(slice(None))  # Upper bounds, since cover only grows.

    def best(self) -> int:
        while True:
            at = int(self._gains.argmax())
            self._gains[at] = self._gain(at)
            if self._gains[at] >= self._gains.max():
                return int(self._places[at])

    def cover(self, place: int) -> None:
        self._covered = np.maximum(self._covered, _similarity(self._own @ self._vectors[place]))
        self._gains[self._places == place] = -np.inf

    def _gain(self, at: int | slice) -> Floats:
        return np.maximum(self._kernel[at] - self._covered, 0) @ self._weights


def _similarity(cosines: Floats) -> Floats:
    return np.square(np.maximum(cosines, 0))


def _weights(values: np.ndarray, power: int, random: np.random.Generator) -> np.ndarray:
    """The ranks favour the highest values even if all are alike. Ties are broken by chance."""
    order = np.lexsort((random.random(len(values)), values))
    ranks = (np.argsort(order) + 1) / len(values)
    return ranks**power * np.maximum(values, 1e-3) ** 2
