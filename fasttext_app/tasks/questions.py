"""What a language model is asked about a text in each task, and which of its answers count."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fasttext_app.native import arrow
from fasttext_app.tasks.targets import Values
from fasttext_app.tasks.value_parser import MAX_VALUE


class LabelQuestion:
    """The answer is one label. It is a list if some known answer has none, or several.

    Args:
        names: Each named label, and its description or "".
        known: The answers of the rows that are labelled already.
    """

    def __init__(self, names: Mapping[str, str], known: Sequence[tuple[str, ...]]) -> None:
        self._labels = list(dict.fromkeys([*names, *sorted(set().union(*known))]))
        self._is_list = any(len(answer) != 1 for answer in known)
        self.schema: dict[str, Any] = {"type": "string", "enum": self._labels}
        request = 'Give the label that fits best. Answer {"label": LABEL}.'
        if self._is_list:
            self.schema = {"type": "array", "items": self.schema}
            request = 'Give every label that applies, if any. Answer {"label": [LABEL, ...]}.'
        listed = [
            f"- {label}: {names[label]}" if names.get(label) else f"- {label}"
            for label in self._labels
        ]
        self.request = "\n".join([request, "", "The labels:", *listed])

    def written(self, answer: Any) -> Any:
        return answer if self._is_list else answer[0]

    def read(self, given: Any) -> tuple[str, ...] | None:
        labels = given if self._is_list and isinstance(given, list) else [given]
        if all(label in self._labels for label in labels):
            return tuple(dict.fromkeys(labels))
        return None

    def batch_fields(self, answers: Sequence[Any]) -> dict[str, Any]:
        names = arrow.strings(list(chain.from_iterable(answers)))
        return {"labels": arrow.lists(names, arrow.offsets_of(list(map(len, answers))))}


class GradeQuestion:
    """The answer is a number."""

    def __init__(self) -> None:
        self.request = 'Grade the text. Answer {"label": NUMBER}.'
        self.schema: dict[str, Any] = {"type": "number"}

    def written(self, answer: Any) -> Any:
        return answer

    def read(self, given: Any) -> float | None:
        is_number = type(given) in (int, float) and abs(given) <= MAX_VALUE
        return float(given) if is_number else None

    def batch_fields(self, answers: Sequence[Any]) -> dict[str, Any]:
        return {"parsed": Values(np.array(answers, np.float32))}
