"""A person answering one question at a time, while a thread learns and chooses the next ones."""

import math
import threading
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fasttext_app.errors import UserError, printable
from fasttext_app.io.columns import is_usual
from fasttext_app.io.field_columns import TITLE_NAMES
from fasttext_app.io.outputs import to_json
from fasttext_app.io.questions import CHOSEN_BY, GUESS, cell_of
from fasttext_app.io.spellings import folded
from fasttext_app.labelling.answer_file import AnswerFile
from fasttext_app.labelling.guesses import Guesses, Labels, classes_of
from fasttext_app.labelling.loop import ROUND, Loop
from fasttext_app.labelling.rows import row_of
from fasttext_app.labelling.sample import Answer, Item
from fasttext_app.native.characters import LABEL_PREFIX

CHANCE_EVERY = 5  # One question in so many is a random text, which measures the model.
MIN_CHECKS = 5  # The random questions needed before accuracy is estimated.
MAX_SHOWN = 50_000  # Characters of a text.
_CHANCE_TURN = 2  # Not 0, which is also the turn of the loop's exploring questions.
_MIN_WINDOW = 20  # An estimate uses the later half of the checks, or so many if that is more.
_MAX_TITLE = 500
_MAX_TABS = 100
_CURVE_POINTS = 200


class Question(NamedTuple):
    place: int
    by_chance: bool
    guess: Labels | None  # Made before the model could learn the answer.
    likeliest: list[Labels]


class Session:
    """Each tab of a browser has a question of its own. Use it in a `with` block."""

    def __init__(self, loop: Loop, file: AnswerFile, seed: int = 0) -> None:
        self._loop = loop
        self._file = file
        self._random = np.random.default_rng([seed, len(file.items)])
        self._places = {item.key: place for place, item in enumerate(loop.items)}
        self._shown: dict[str, Question] = {}  # By tab.
        self._authors: dict[int, str] = {}  # The tab that answered each key in this run.
        self._guesses: Guesses | None = None
        self._queue: list[int] = []
        self._changed = threading.Condition()  # Its lock guards all of the above.
        self._is_stale = False
        self._is_open = True
        self._learner = threading.Thread(target=self._keep_learning, daemon=True)
        self._learn()

    def __enter__(self) -> "Session":
        self._learner.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()
        self._learner.join()

    def state(self, tab: str) -> dict[str, Any]:
        """All that the page shows."""
        with self._changed:
            self._refresh()
            return self._state(tab)

    def answer(self, tab: str, key: int, labels: list[str] | None) -> dict[str, Any]:
        """Save the labels of a text, or with `None` skip it. Return the next state."""
        with self._changed:
            self._refresh()
            place = self._places.get(key)
            if place is None:
                raise UserError("This text is not in the pool. Reload the page.")
            answer = None if labels is None else self._spelled(labels)
            question = self._shown.get(tab)
            if not question or question.place != place:  # It was shown before a restart.
                question = Question(place, False, None, [])
            if answer is not None or place not in self._answers():  # A skip erases no answer.
                item = self._loop.items[place]
                row = row_of(item, question.guess, answer)
                row[CHOSEN_BY] = "chance" if question.by_chance else "model"
                self._file.add(item._replace(columns=row, answer=answer))
                self._authors[key] = tab
                self._learn_soon()
            return self._state(tab)

    def undo(self, tab: str) -> dict[str, Any]:
        """Take back this tab's last answer, and ask its question again."""
        with self._changed:
            self._refresh()
            if last := self._last_of(tab):
                self._file.remove(last.key)
                if (place := self._places.get(last.key)) is not None:
                    self._shown[tab] = self._asked_again(place, last)
                self._learn_soon()
            return self._state(tab)

    def _refresh(self) -> None:
        if self._file.refresh():
            self._learn_soon()

    def _answers(self) -> dict[int, Answer | None]:
        items = (item for item in self._file.items if item.key in self._places)
        return {self._places[item.key]: item.answer for item in items}

    def _last_of(self, tab: str) -> Item | None:
        """An answer from an earlier run belongs to any tab. A row made elsewhere, to none."""
        for item in reversed(self._file.items):
            if item.columns.get(CHOSEN_BY) and self._authors.get(item.key, tab) == tab:
                return item
        return None

    def _learn_soon(self) -> None:
        self._is_stale = True
        self._changed.notify()

    def _keep_learning(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_stale or not self._is_open)
                if not self._is_open:
                    return
                self._is_stale = False
            self._learn()

    def _learn(self) -> None:
        """The slow steps run without the lock, so that no answer waits for them."""
        with self._changed:
            answers = self._answers()
        guesses = self._loop.learn(answers)
        with self._changed:
            asked = dict.fromkeys(each.place for each in self._shown.values()) | self._answers()
        queue = self._loop.choose(asked, guesses, ROUND)
        with self._changed:
            self._guesses = guesses
            self._queue = queue

    def _question(self, tab: str) -> Question | None:
        answered = self._answers()
        question = self._shown.pop(tab, None)
        if not question or question.place in answered:
            question = self._next_question(set(answered))
        if question:
            self._shown[tab] = question
        if len(self._shown) > _MAX_TABS:
            del self._shown[next(iter(self._shown))]
        return question

    def _next_question(self, answered: set[int]) -> Question | None:
        taken = answered | {each.place for each in self._shown.values()}
        place = next((each for each in self._queue if each not in taken), None)
        by_chance = place is None or len(answered) % CHANCE_EVERY == _CHANCE_TURN
        if place is None or by_chance:
            free = self._loop.fresh(taken)
            if not len(free):  # Near copies are left, or texts that other tabs show.
                free = self._loop.unasked(answered)
            if not len(free):
                return None
            place = int(self._random.choice(free))
        likeliest = self._guesses.likeliest(place) if self._guesses else []
        return Question(place, by_chance, likeliest[0] if likeliest else None, likeliest)

    def _asked_again(self, place: int, item: Item) -> Question:
        """The model has learned this text by now, so only its earlier guess can measure it."""
        likeliest = self._guesses.likeliest(place) if self._guesses else []
        guess = next((each for each in likeliest if _is_guess(each, item)), None)
        return Question(place, item.columns[CHOSEN_BY] == "chance", guess, likeliest)

    def _counts(self) -> Counter[str]:
        counts = Counter(dict.fromkeys(self._loop.names, 0))
        for item in (*self._loop.examples, *self._file.items):
            if isinstance(item.answer, tuple):
                counts.update(item.answer)
        return counts

    def _spelled(self, labels: list[str]) -> Labels:
        """A label that differs from a known one only in case or spacing is that one."""
        known = list(self._counts())
        spelled = []
        for label in labels:
            if label not in known:
                label = " ".join(label.split())
                if not label or LABEL_PREFIX in label or printable(label) != label:
                    raise UserError(f"{printable(label)!r} cannot be a label. Type another name.")
                alike = dict(zip(folded(known), known, strict=True))
                label = alike.get(folded([label])[0], label)
                known.append(label)
            spelled.append(label)
        return tuple(dict.fromkeys(spelled))

    def _state(self, tab: str) -> dict[str, Any]:
        items = self._file.items
        last = self._last_of(tab)
        shown = None
        if question := self._question(tab):
            item = self._loop.items[question.place]
            shown = {
                "id": f"{item.key:016x}",
                "title": _title_of(item)[:_MAX_TITLE],
                "text": item.text[:MAX_SHOWN],
                "isCut": len(item.text) > MAX_SHOWN,
                "likeliest": question.likeliest,
            }
        return {
            "file": self._file.path.name,
            "question": shown,
            "labels": [
                {"name": name, "count": count, "description": self._loop.description(name)}
                for name, count in self._counts().most_common()
            ],
            "answered": sum(item.answer is not None for item in items),
            "none": sum(item.answer == () for item in items),
            "skipped": sum(item.answer is None for item in items),
            "last": last and {"labels": last.answer},
            "curve": accuracy_curve(items),
        }


def accuracy_curve(items: list[Item]) -> list[dict[str, float]]:
    """How often the guess was right on the latest random questions, after each of them.

    A point has the number of answers so far, the share, and its 95% Wilson interval.
    """
    totals = [0]  # How many of the first so many checks were right.
    answers = []
    for number, item in enumerate((item for item in items if item.answer is not None), 1):
        if item.columns.get(CHOSEN_BY) == "chance" and item.columns.get(GUESS) not in (None, ""):
            assert isinstance(item.answer, tuple)
            right = classes_of(item.answer)
            totals.append(totals[-1] + any(_is_guess(each, item) for each in right))
            answers.append(number)
    curve = []
    for checks in range(len(answers), MIN_CHECKS - 1, -1 - len(answers) // _CURVE_POINTS)[::-1]:
        window = min(checks, max(_MIN_WINDOW, checks // 2))
        share = (totals[checks] - totals[checks - window]) / window
        z2 = 1.96**2 / window
        middle = (share + z2 / 2) / (1 + z2)
        reach = math.sqrt(z2 * share * (1 - share) + z2**2 / 4) / (1 + z2)
        point = {"answers": answers[checks - 1], "checks": window, "accuracy": share}
        curve.append(point | {"low": middle - reach, "high": middle + reach})
    return curve


def _title_of(item: Item) -> str:
    """A title that the text lacks. Training reads it too, so the person must see it."""
    titles = (cell for name, cell in item.columns.items() if is_usual(name, TITLE_NAMES))
    return next((each for each in titles if isinstance(each, str) and each not in item.text), "")


def _is_guess(labels: Labels, item: Item) -> bool:
    """In a CSV that was read back, a list is spelled out."""
    cell = cell_of(labels)
    return item.columns.get(GUESS) in (cell, to_json(cell))
