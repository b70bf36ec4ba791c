"""What a model says of itself: its data, and how it did on examples that it had not seen.

A card is shared with the model, so it holds no path, no time and no text.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from fasttext_app.frozen import frozen


class Spread(NamedTuple):
    mean: float
    deviation: float


class WeakLabel(NamedTuple):
    label: int
    f1: float
    examples: int


@frozen
class Profile:
    """How a set of texts looks to a model. It needs no labels."""

    texts: int
    sureness: Spread  # The probability of a text's answer.
    known_words: Spread  # The share of a text's words that the model has a row for.
    answers: list[int]  # For each label, the texts that it was the answer to. It may be empty.


@frozen
class Assessment:
    """A score on held-out examples."""

    metric: str
    value: float
    margin: float  # Of error, at 95% confidence.
    examples: int
    baseline: float | None = None  # The score of giving every text the same answer.
    trained_share: float = 1.0  # Under 1 if the examples were scored by models of fewer rows.
    weakest: Sequence[WeakLabel] = ()
    profile: Profile | None = None

    def renumbered(self, old: Sequence[str], new: Sequence[str]) -> "Assessment":
        """For a model with the `new` list of labels."""
        numbers = {name: number for number, name in enumerate(new)}
        kept = [each for each in self.weakest if old[each.label] in numbers]
        weakest = [each._replace(label=numbers[old[each.label]]) for each in kept]
        profile = self.profile
        if profile and profile.answers:
            counts = dict(zip(old, profile.answers, strict=True))
            profile = replace(profile, answers=[counts.get(name, 0) for name in new])
        return replace(self, weakest=weakest, profile=profile)


@frozen
class Card:
    version: str  # Of the package that trained the model.
    examples: int
    fingerprint: str  # Of the examples as they were encoded, whatever their order.
    label_columns: Sequence[str] = ()
    labels_are_strings: bool = False  # They look like numbers, but were given as strings.
    teacher: str | None = None
    held_out: Assessment | None = None

    def stored(self) -> dict[str, Any]:
        """Without what is empty, since a compressed model may take only a few kilobytes."""
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def from_stored(cls, values: dict[str, Any], label_count: int) -> "Card":
        """Raises `ValueError` or its kin."""
        card = cls(**values)
        texts = [card.version, card.fingerprint, card.teacher or "", *card.label_columns]
        "".join(texts).encode()
        _check_counts([card.examples])
        held_out = values.get("held_out")
        return replace(card, held_out=_assessment(held_out, label_count) if held_out else None)

    def described(self, labels: Sequence[str]) -> dict[str, Any]:
        """Plain values for `info`, with the labels by name."""
        held_out = None
        if found := self.held_out:
            weakest = [each._asdict() | {"label": labels[each.label]} for each in found.weakest]
            held_out = vars(found) | {"weakest": weakest}
            del held_out["profile"]
        return {
            "version": self.version,
            "examples": self.examples,
            "fingerprint": self.fingerprint,
            "label_columns": list(self.label_columns),
            "teacher": self.teacher,
            "held_out": held_out,
        }


def _assessment(values: dict[str, Any], label_count: int) -> Assessment:
    found = Assessment(**values)
    "".join([found.metric]).encode()
    weakest = [WeakLabel(*each) for each in found.weakest]
    counts = [found.examples]
    figures = [found.value, found.margin, found.baseline or 0, found.trained_share]
    for each in weakest:
        counts += [each.label, each.examples, label_count - 1 - each.label]
        figures.append(each.f1)
    profile = None
    if stored := values.get("profile"):
        spreads = Spread(*stored["sureness"]), Spread(*stored["known_words"])
        profile = Profile(stored["texts"], *spreads, list(stored["answers"]))
        counts += [profile.texts - 1, profile.texts - sum(profile.answers), *profile.answers]
        figures += [*profile.sureness, *profile.known_words]
        if len(profile.answers) not in (0, label_count):
            raise ValueError("its card does not match its labels")
    _check_counts(counts)
    if not all(math.isfinite(each) and 0 <= each < 1e100 for each in figures):
        raise ValueError("its card has an impossible figure")
    return replace(found, weakest=weakest, profile=profile)


def _check_counts(counts: list[int]) -> None:
    if not all(type(count) is int and 0 <= count < 2**63 for count in counts):
        raise ValueError("its card has an impossible count")
