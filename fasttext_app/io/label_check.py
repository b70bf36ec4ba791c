"""The one check of labels that look misread. It runs when an input has been read to its end.

Each rule is a function from a `Tally` to a `Doubt`. A rule weighs all the labels, but doubts only
those that the model and the call's earlier inputs do not have.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fasttext_app.errors import option
from fasttext_app.io.label_tally import ROWS_SHOWN, Row, Tally
from fasttext_app.io.spellings import folded, match_key

MIN_FRACTIONS = 5  # Fewer may be classes, as half stars are.
MIN_SHARES = 2  # The same for fractions from 0 to 1. The labels 0, 0.5 and 1 have only one.
MIN_IDS = 50  # Fewer labels with one row each may be a small list of questions and answers.
MAX_COMPOUNDS = 2  # This many labels may be made of others by chance, as `Science Fiction` is.

_MISSING = {
    "nan", "null", "(null)", "<na>", "nat", "\\n", "#n/a", "#ref!", "#value!", "#div/0!", "#name?",
    "unlabeled", "unlabelled", "unsup",
}  # fmt: skip
_MISSING_OR_CLASS = _MISSING | {"na", "n/a", "none", "?", "-"}  # These may be real classes.
_NUMBER = re.compile(r"[+-]?(\d*\.?\d+|\d+\.|0,\d+)([eE][+-]?\d+)?%?")
_FRACTION = re.compile(r"[.,]0*[1-9]|%")
_SHARE = re.compile(r"0?[.,]\d+|[01]([.,]0*)?")
_COMMA_NUMBER = re.compile(r"-?\d+(,\d+)?")
_PROBABILITY = r"(?:0?\.\d+|1\.0+)(?:e-\d+)?"
_WEIGHTED_NAME = re.compile(
    rf"[:=(|,;\t] ?{_PROBABILITY}\)?$| 0?\.\d+$|^{_PROBABILITY}[:|,;]\D|\([\d.]+ ?%\)$"
)
_DECIMAL_POINT = re.compile(r"\.\d")
_WEIGHT_IN_TEXT = re.compile(rf"{_PROBABILITY},?")
_RANGE = re.compile(r"[\[(]-?[\d.]+, ?-?[\d.]+[\])]")
_VECTOR = re.compile(r"[01](\.0*)?([ ,;|]+[01](\.0*)?){2,}")
_BRACKETS = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")
_LIST_MARKS = "\n\t;|,\uff0c\uff1b\u3001\u060c\u061b"  # With the Chinese and the Arabic ones.
_PHRASE_MARKS = "/&: "  # These also join the words of one name.
_SPELLING_MARKS = ".'\"%"  # These belong to a word or a number.
_SOFT_TARGETS = (
    'Give each row as JSON Lines, such as {"text": "I was charged twice", "label": '
    '{"billing": 0.9, "delivery": 0.1}}, or remove the numbers.'
)


class Doubt(NamedTuple):
    problem: str
    rows: Sequence[Row]
    remedy: str

    def __str__(self) -> str:
        shown = "".join(f"\n  {row}" for row in self.rows[:ROWS_SHOWN])
        way_past = f"If the labels are right, pass {option(labels_as_written=True)}."
        return f"{self.problem}:{shown}\n{self.remedy} {way_past}"


def first_doubt(tally: Tally) -> Doubt | None:
    """The first sign that the labels were misread, if there is one.

    The likeliest cause comes first, since one mistake can meet several rules.
    """
    return next(filter(None, (rule(tally) for rule in _RULES)), None)


def _texts_over_several_lines(tally: Tally) -> Doubt | None:
    if not tally.open_quotes or 2 * tally.open_quote_count < tally.unlabelled_runs:
        return None
    return Doubt(
        "Some texts open a quote and go on in the next line, which has no label",
        tally.open_quotes,
        "Put each text on one line, or save the rows as CSV with the header text,label.",
    )


def _spaces_in_inline_labels(tally: Tally) -> Doubt | None:
    """The doubt that labels in fastText's lines were cut at a space.

    A tab ends the label on every line, but the same few words stand before some tabs.
    """
    rows = [row for row in tally.sample if "\t" in row.text]
    spaced = [row for row in rows if row.text.partition("\t")[0].strip()]
    wholes = {(*row.labels, row.text.partition("\t")[0]) for row in spaced}
    if not spaced or len(rows) < 0.9 * len(tally.sample) or 2 * len(wholes) > len(spaced):
        return None
    return Doubt(
        "Some labels seem to go on after a space, up to the tab, but a label ends at a space",
        spaced,
        "Join each label's words with _, or add the header label<TAB>text and pass "
        f"{option(input_format='tsv')}.",
    )


def _weights(tally: Tally) -> Doubt | None:
    has_numbers = tally.has(".") or tally.has("%")
    names = list(filter(_WEIGHTED_NAME.search, tally.new)) if has_numbers else []
    if len(names) > 1 and 2 * len(names) > len(tally.new):
        return Doubt("The labels seem to end in weights", tally.rows_of(names), _SOFT_TARGETS)
    rows = [row for row in tally.sample if _DECIMAL_POINT.search(row.text) and _has_weights(row)]
    if len(rows) > 2 and 2 * len(rows) > len(tally.sample):
        problem = "The numbers after the labels seem to be weights, but would be read as words"
        return Doubt(problem, rows, _SOFT_TARGETS)
    return None


def _has_weights(row: Row) -> bool:
    """Whether the text starts or ends with a probability for each of the row's labels."""
    count = len(row.labels)
    ends = row.text.split(None, count)[:count], row.text.rsplit(None, count)[-count:]
    return any(all(map(_WEIGHT_IN_TEXT.fullmatch, end)) for end in ends)


def _missing_values(tally: Tally) -> Doubt | None:
    if tally.names == tally.new == ["-1"]:
        problem = "Every label is -1, which usually means unlabelled"
        return Doubt(problem, tally.rows_of(["-1"]), "Give a split that has labels.")
    suspects = [name for name in tally.new if name.lower() in _MISSING_OR_CLASS]
    others = [name for name in tally.all if name not in suspects] if suspects else []
    names = [name for name in suspects if name.lower() in _MISSING or _stands_out(name, others)]
    if not names:
        return None
    return Doubt(
        f"The label {names[0]!r} may stand for a missing value",
        tally.rows_of(names),
        f"To leave those rows out, pass {option(skip_label=names)}. If no label applies to "
        f"them, pass {option(none_label=names)}.",
    )


def _missing_levels(tally: Tally) -> Doubt | None:
    for label in tally.new:
        for name in tally.reading.task.levels(label):
            if name.lower() in _MISSING:
                return Doubt(
                    f"The name {name!r} in a path may stand for a missing value",
                    tally.rows_of([label]),
                    f"Leave it blank or, to leave those rows out, pass {option(skip_label=name)}.",
                )
    return None


def _stands_out(name: str, others: list[str]) -> bool:
    """Whether a name for a missing value is unlike the other labels.

    `NA` is a class beside `IN` and `OP`, but not beside numbers or `billing` and `delivery`.
    """
    if len(others) < 2:
        return False
    alone_has_capitals = name != name.lower() and all(other == other.lower() for other in others)
    return alone_has_capitals or all(map(_NUMBER.fullmatch, others))


def _fillers(tally: Tally) -> Doubt | None:
    names = [name for name in tally.beside_others if name in tally.new]
    if not names:
        return None
    return Doubt(
        f"The label {names[0]!r} stands beside other labels, so it may fill an empty place",
        [tally.beside_others[name] for name in names],
        f"If so, pass {option(none_label=names)}.",
    )


def _repeats(tally: Tally) -> Doubt | None:
    """The doubt that a row has one label in several columns.

    Columns of votes, or of answers to several questions, are not one list of labels.
    """
    if not tally.new or 10 * tally.repeat_count <= tally.rows:
        return None
    return Doubt(
        "Many rows have the same label twice",
        tally.repeats,
        f"If the columns answer different questions, name only one with {option('label_column')}. "
        f"If that label fills an empty place, name it with {option('none_label')}.",
    )


def _fractions(tally: Tally) -> Doubt | None:
    if not any(map(tally.has, ".,%")):
        return None
    numbers = [name for name in tally.new if _NUMBER.fullmatch(name)]
    fractions = [name for name in numbers if _FRACTION.search(name)]
    least = MIN_SHARES if all(map(_SHARE.fullmatch, numbers)) else MIN_FRACTIONS
    if len(fractions) < least or len(numbers) < 0.9 * len(tally.new) or _are_codes(numbers):
        return None
    step = "remove the % signs and " if tally.has("%") else ""
    return Doubt(
        f"The labels are fractions, and each of the {len(numbers):,} would be an unrelated class",
        tally.rows_of(fractions),
        f"To learn the number, {step}train with {option(loss='regression')}. Or pass "
        f"{option('label_column')} with a column of categories.",
    )


def _are_codes(numbers: list[str]) -> bool:
    """Whether labels that look like numbers are codes.

    No program writes the number `01.11`. Beside `1.1`, none writes `1.10`.
    """
    if any(re.match(r"0\d", number) for number in numbers):
        return True
    padded = {number.rstrip("0") for number in numbers if re.search(r"\.[1-9]0$", number)}
    return not padded.isdisjoint(numbers)


def _ranges(tally: Tally) -> Doubt | None:
    """The doubt that ranges were taken for lists.

    Cells such as `[0, 10]` and `[10, 20]` were read as lists of two labels.
    """
    if not tally.new or len(tally.pairs) < 2:
        return None
    try:
        spans = sorted((float(low), float(high)) for low, high in tally.pairs)
    except ValueError:
        return None
    adjoin = all(0 <= later[0] - earlier[1] <= 1 for earlier, later in pairwise(spans))
    if not adjoin or any(low >= high for low, high in spans):
        return None
    return Doubt(
        "Every row has two numbers, which look like the ends of a range",
        list(tally.pairs.values()),
        f"To keep a cell such as [0, 10] whole, pass {option(label_separator='|')}. Write a real "
        "list as one name, such as 0-10.",
    )


def _lists(tally: Tally) -> Doubt | None:
    for mark in _marks(tally):
        lists = _lists_joined_by(mark, tally)
        if names := [name for name in tally.new if name in lists]:
            return Doubt(
                f"Some labels look like several, with {mark!r} between them",
                tally.rows_of(names),
                _remedy_for_lists(mark, tally),
            )
    return None


def _marks(tally: Tally) -> list[str]:
    """The characters of the labels that could separate them, the likeliest first."""
    others = [
        character
        for character in sorted(tally.characters.difference(_LIST_MARKS, _SPELLING_MARKS))
        if unicodedata.category(character) in ("Po", "Sm", "Sk")  # Not dashes, brackets or emoji.
    ]
    task = tally.reading.task
    in_paths = f" {task.separator}" if task.has_levels else ""
    marks = (mark for mark in [*_LIST_MARKS, " ", *others] if mark not in in_paths)
    return list(filter(tally.has, marks))


def _lists_joined_by(mark: str, tally: Tally) -> set[str]:
    """The labels that are lists. Other labels with `mark` are phrases, paths or ranges."""
    parts = {name: _parts(name, mark) for name in tally.all if mark in name}
    joined = {name: own for name, own in parts.items() if len(own) > 1}
    if all(map(_RANGE.fullmatch, joined)):
        return set()
    alone = {_unwrapped(name).strip(mark) for name in tally.all if name not in joined}
    if not alone and all(_VECTOR.fullmatch(_unwrapped(name)) for name in joined):
        return set(joined)
    if mark in _LIST_MARKS:
        return _lists_whose_parts_move(mark, joined, alone)
    if _are_combinations(joined):
        return set(joined)
    # Half of the words of `very good` and `not spam` are labels, so more than that must be. Less
    # will do where few rows share a label, as happens when many tags are combined.
    least = 1 / 3 if len(tally.new) > 0.75 * tally.rows > MIN_IDS else 1 / 2
    are_labels = [part in alone for own in joined.values() for part in own]
    if sum(are_labels) <= least * len(are_labels):
        return set()
    lists = {name for name, own in joined.items() if alone.issuperset(own)}
    are_few = len(lists) <= MAX_COMPOUNDS and 4 * len(lists) < len(tally.all)
    are_names = len(lists) < len(joined) or not any(map(str.islower, lists))
    return set() if mark in _PHRASE_MARKS and are_few and are_names else lists


def _are_combinations(joined: dict[str, list[str]]) -> bool:
    """Whether a few parts make up many labels, and most of them stand both first and later."""
    first = {own[0] for own in joined.values()}
    later = {part for own in joined.values() for part in own[1:]}
    count = len(first | later)
    return len(joined) >= 2 * count and 2 * len(first & later) > count


def _lists_whose_parts_move(mark: str, joined: dict[str, list[str]], alone: set[str]) -> set[str]:
    """In a list, a part follows various parts, or none. In a path or a phrase, it has one place.

    Args:
        joined: The parts of each label that has several.
        alone: The other labels.
    """
    uses = Counter(part for own in joined.values() for part in set(own)) + Counter(alone)
    before: defaultdict[str, set[str]] = defaultdict(set, {name: {""} for name in alone})
    for own in joined.values():
        for earlier, part in pairwise(["", *own]):
            before[part].add(earlier)
    # In `Women|Shoes` and `Men|Shoes`, no part is a label, and no later part ever comes first.
    has_levels = alone.isdisjoint(part for own in joined.values() for part in own) and all(
        "" not in before[part] for own in joined.values() for part in own[1:]
    )

    def is_list(name: str, own: list[str]) -> bool:
        may_be_one = mark == "|" or f"{mark} " in name or f"{mark}_" in name
        if may_be_one and has_levels:
            return False
        if not may_be_one and not alone.isdisjoint(own):
            return True
        is_shared = uses[own[0]] > 1 or mark != ","  # `Lyon, France` is one label.
        return is_shared and any(len(before[part]) > 1 for part in own[1:])

    lists = {name for name, own in joined.items() if is_list(name, own)}
    return lists if 2 * len(lists) >= len(joined) else set()


def _unwrapped(name: str) -> str:
    found = _BRACKETS.fullmatch(name)
    return found[1] if found else name


def _parts(name: str, mark: str) -> list[str]:
    return list(filter(None, (part.strip() for part in _unwrapped(name).split(mark))))


def _remedy_for_lists(mark: str, tally: Tally) -> str:
    if tally.inline:
        return "Start each label with __label__, and put a space after it."
    if given := tally.reading.label_separator:
        return f"Put {given!r} between all labels, or pass another {option('label_separator')}."
    remedy = f"To split them, pass {option(label_separator=mark)}."
    if mark == "," and all(map(_COMMA_NUMBER.fullmatch, tally.new)):
        remedy += f" If they have a decimal comma, train with {option(loss='regression')}."
    return remedy


def _ids(tally: Tally) -> Doubt | None:
    """The doubt that the labels are ids, since hardly any repeats.

    Rows with several labels each may have this many by right, as a library's subjects do.
    """
    count = 0 if tally.are_questions else len(tally.new)
    if count < MIN_IDS or count <= 0.9 * tally.uses or tally.uses > 1.1 * tally.rows:
        return None
    return Doubt(
        f"Nearly every row has a label of its own: there are {count:,} for {tally.rows:,} rows",
        tally.rows_of(tally.new),
        f"Pass {option('label_column')} with a column of categories, {option('label_separator')} "
        f"if a cell holds several, or {option(loss='regression')} to learn a number.",
    )


def _alike(tally: Tally) -> Doubt | None:
    groups = _groups(tally.all, folded(tally.all)) if tally.new else []
    new = set(tally.new) if groups else set()
    for group in groups:
        if not new.isdisjoint(group) and len(set(map(match_key, group))) > 1:
            return Doubt(
                f"The labels {' and '.join(map(repr, group[:4]))} differ only in case, spacing or "
                "punctuation, but would be different classes",
                tally.rows_of(group),
                "Spell each label in one way, in all the data.",
            )
    return None


def _merged_codes(tally: Tally) -> Doubt | None:
    """The doubt that two codes were read as one number.

    `250` and `250.0` are one number. Beside `250.01`, they may be meant as two codes.
    """
    numbers = [name for name in tally.new if _NUMBER.fullmatch(name)] if tally.has(".") else []
    stems = {name.partition(".")[0] for name in numbers if re.search(r"\.\d[1-9]$", name)}
    codes = [name for name in numbers if name.partition(".")[0] in stems]
    for group in _groups(codes, list(map(match_key, codes))):
        return Doubt(
            f"The labels {' and '.join(map(repr, group))} look like codes, but are one number, "
            "and so would be one class",
            tally.rows_of(group),
            "To keep them apart, put a letter before each.",
        )
    return None


def _groups(names: list[str], keys: list[str]) -> list[list[str]]:
    """The sets of several names that share a key."""
    if len(set(keys)) == len(keys):
        return []
    groups = defaultdict(list)
    for name, key in zip(names, keys, strict=True):
        groups[key].append(name)
    return [group for group in groups.values() if len(group) > 1]


_RULES = (
    _texts_over_several_lines,
    _spaces_in_inline_labels,
    _weights,
    _fractions,
    _fillers,
    _missing_values,
    _missing_levels,
    _repeats,
    _ranges,
    _lists,
    _ids,
    _alike,
    _merged_codes,
)
