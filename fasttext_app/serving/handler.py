"""Calls the model for a request, and returns the response's JSON in parts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from html import escape
from types import GenericAlias
from typing import Any

from pydantic import TypeAdapter

from fasttext_app.api import Model, Prediction
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import Explanation
from fasttext_app.io.fields import NUMBER, TEXT, Field, plain
from fasttext_app.model.classifier import Classifier
from fasttext_app.serving.schemas import MAX_LABELS, Example, ExplainRequest, PredictRequest, Row
from fasttext_app.tasks.choice import TASKS

_SCORES_PER_BATCH = 2**17
_TEXTS_PER_BATCH = 2**11
_CHARACTERS_PER_BATCH = 2**19
_QUICK_TEXTS = 128
_QUICK_CHARACTERS = 2**14
_EXPLANATION = TypeAdapter(Explanation)


class Handler:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.rows = RowReader(model._classifier)
        task = TASKS[model.info()["task"]]
        list_type: Any = GenericAlias(list, task.prediction)
        self._predictions = TypeAdapter(list_type)
        unused = {field.name for field in fields(task.prediction)}.difference(task.fields)
        self._unused = {"__all__": unused} if unused else None
        fitting = _SCORES_PER_BATCH // max(1, len(model.labels))
        self._batch_size = max(1, min(fitting, _TEXTS_PER_BATCH))
        # Warm up: load every kernel now, so that no request waits for the compiler.
        model.predict("warm")
        model.predict(["warm", ""], k=-1 if model.labels else None)
        with suppress(UserError):  # Not every model can be explained.
            model.explain("warm")

    def is_quick(self, request: PredictRequest) -> bool:
        """Whether the request is too small to be worth sending to a worker thread."""
        few = len(request.texts) <= min(_QUICK_TEXTS, self._batch_size)
        return few and sum(map(_size_of, request.texts)) <= _QUICK_CHARACTERS

    def predict(self, request: PredictRequest) -> list[bytes]:
        """A part for each batch, so that only one batch is held as Python objects."""
        parts = [b'{"predictions":[']
        labels = 0
        for texts in self._batches(request.texts):
            found = self._predict_batch(texts, request)
            labels += sum(len(each.labels) for each in found)
            if labels > MAX_LABELS:
                raise UserError(
                    f"The answer would hold over {MAX_LABELS:,} labels. "
                    "Lower k, raise threshold or send fewer texts."
                )
            rows = self._predictions.dump_json(found, exclude=self._unused)[1:-1]
            parts.append(b"," + rows if len(parts) > 1 else rows)
        parts.append(b"]}")
        return parts if len(parts) > 3 else [b"".join(parts)]

    def explain(self, request: ExplainRequest) -> list[bytes]:
        example = request.text if isinstance(request.text, str) else self.rows.whole(request.text)
        return [_EXPLANATION.dump_json(self._model.explain(example, request.label))]

    def _batches(self, texts: list[Example]) -> Iterator[list[Example]]:
        start = characters = 0
        for stop, text in enumerate(texts, 1):
            characters += _size_of(text)
            is_full = stop - start == self._batch_size or characters >= _CHARACTERS_PER_BATCH
            if is_full or stop == len(texts):
                yield texts[start:stop]
                start = stop
                characters = 0

    def _predict_batch(self, examples: list[Example], request: PredictRequest) -> list[Prediction]:
        predict: Any = partial(
            self._model.predict,
            k=request.k,
            threshold=request.threshold,
            precision=request.precision,
        )
        texts = [each for each in examples if isinstance(each, str)]
        if len(texts) == len(examples):
            # A string has a quicker path than a list.
            return [predict(texts[0])] if len(texts) == 1 else predict(texts, threads=1)
        rows = [self.rows.whole(each) for each in examples if not isinstance(each, str)]
        of_rows = iter(predict(rows, threads=1))
        of_texts = iter(predict(texts, threads=1))
        return [next(of_texts if isinstance(each, str) else of_rows) for each in examples]


class RowReader:
    """Rows in a request: objects that give each of a model's columns by its name."""

    def __init__(self, model: Classifier) -> None:
        fields = model.encoder.fields
        if any(field.name.isdecimal() for field in fields):  # A position names nothing in a row.
            fields = ()
        texts = [field for field in fields if field.kind == TEXT and field.name]
        joined = [Field(name) for name in model.text_columns or ["text"]]
        self.fields = [*(texts or joined), *(field for field in fields if field.kind != TEXT)]

    def whole(self, row: Row) -> Row:
        """With every one of the model's columns, and no other.

        Other keys are passed over, unless one may be a misspelling of a column that is absent.
        """
        given = {plain(name): cell for name, cell in row.items()}
        absent = [field for field in self.fields if plain(field.name) not in given]
        has_unknown = len(given) + len(absent) > len(self.fields)
        for field in absent:
            if has_unknown or not field.may_be_absent:
                names = ", ".join(repr(each.name) for each in self.fields)
                raise UserError(
                    f"A row has no {field.name!r}. The model reads {names:.200}. Send null for "
                    "one that has no value, or send a plain string."
                )
        return {it.name: row.get(it.name, given.get(plain(it.name))) for it in self.fields}

    def page_parts(self) -> dict[str, str]:
        """For the page: the main text's name, and a box for each other column."""
        required = [field for field in self.fields if not field.may_be_absent]
        main = max(reversed(required), key=lambda field: field.main)
        boxes = [
            f'<label class="field">{escape(field.name)} <input name="{escape(field.name)}" '
            f'inputmode="{"decimal" if field.kind == NUMBER else "text"}" dir="auto"></label>'
            for field in self.fields
            if field != main
        ]
        return {
            "text_name": escape(main.name),
            "text_label": escape(main.name) if boxes else "Type or paste a text",
            "fields": "\n  ".join(boxes),
        }


def _size_of(example: str | Row) -> int:
    """In characters."""
    if isinstance(example, str):
        return len(example)
    return sum(len(cell) for cell in example.values() if isinstance(cell, str))
