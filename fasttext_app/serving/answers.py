"""A model's answers, as JSON."""

from contextlib import suppress

from pydantic import TypeAdapter

from fasttext_app.api import Model, Prediction
from fasttext_app.errors import UserError
from fasttext_app.evaluation.explain import Explanation
from fasttext_app.serving.messages import MOST_LABELS, Explain, Predict, Predictions

_SCORES_AT_ONCE = 2**17
_QUICK_TEXTS, _QUICK_CHARACTERS = 128, 2**14
_EXPLANATION = TypeAdapter(Explanation)


class Answers:
    """Making one loads every kernel that a request can need, so that none waits for a compiler."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._step = max(1, _SCORES_AT_ONCE // max(1, len(model.labels)))
        model.predict("warm")
        model.predict(["warm", ""], k=-1)
        with suppress(UserError):  # Not every model can be explained.
            model.explain("warm")

    def is_quick(self, asked: Predict) -> bool:
        """Whether it is so little work that handing it to a thread would add much to it."""
        few = len(asked.texts) <= min(_QUICK_TEXTS, self._step)
        return few and sum(map(len, asked.texts)) <= _QUICK_CHARACTERS

    def predict(self, asked: Predict) -> str:
        texts = asked.texts
        found: list[Prediction] = []
        labels = 0
        for start in range(0, len(texts), self._step):
            found += self._label(texts[start : start + self._step], asked)
            labels += sum(len(each.labels) for each in found[start:])
            if labels > MOST_LABELS:
                raise UserError(
                    f"The answer would hold over {MOST_LABELS:,} labels. "
                    "Lower k, raise threshold or send fewer texts."
                )
        return Predictions(predictions=found).model_dump_json()

    def explain(self, asked: Explain) -> bytes:
        return _EXPLANATION.dump_json(self._model.explain(asked.text, asked.label))

    def _label(self, texts: list[str], asked: Predict) -> list[Prediction]:
        predict, k, threshold = self._model.predict, asked.k, asked.threshold
        if len(texts) == 1:  # A string has a quicker path than a list.
            return [predict(texts[0], k, threshold, precision=asked.precision)]
        return predict(texts, k, threshold, precision=asked.precision, threads=1)
