"""Rows in a request: objects that give each of a model's columns by its name."""

from html import escape

from fasttext_app.errors import UserError
from fasttext_app.io.fields import NUMBER, TEXT, Field, plain
from fasttext_app.model.classifier import Classifier
from fasttext_app.serving.schemas import Row


class RowReader:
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


def size_of(example: str | Row) -> int:
    """In characters."""
    if isinstance(example, str):
        return len(example)
    return sum(len(cell) for cell in example.values() if isinstance(cell, str))
