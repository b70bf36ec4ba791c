"""The records of versions 1 and 2, as version 3 has them. Damage raises a parsing error.

Those versions had one model. Version 1 had no checksums and no stamps of its outputs, and only the
very same name clashed with a new field.
"""

from numbers import Real
from typing import Any

_JOB = {"version": int, "model": int, "options": dict, "inputs": dict, "threshold": Real | None}
_COUNTS = dict.fromkeys(("kept", "dropped", "rejected", "damaged"), int)
_STEP_OPTIONS = ("text_column", "label", "keep_above", "keep_top", "by_line", "prefix", "clean")
_LOGIT_ROUNDING = 4e-6  # Those releases added a score's terms in another order.


def migrated_job(stored: dict[str, Any], has_checksum: bool) -> dict[str, Any]:
    _check(stored, _JOB, has_checksum)
    options = dict(stored["options"])
    threshold = stored["threshold"]
    if stored["version"] != (2 if has_checksum else 1):
        raise ValueError("not a record of that version")
    if not has_checksum:
        top = options["keep_top"]
        if not (-1 <= threshold <= 2 if top else threshold == options["keep_above"]):
            raise ValueError("an impossible threshold")

    step = {name: options.pop(name, None) for name in _STEP_OPTIONS}
    if isinstance(step["label"], str):
        step["label"] = [step["label"]]
    cutoffs = {"": _cutoff(threshold, stored.get("tie_share", 1.0))} if step["keep_top"] else None
    return {
        "version": 3,
        "steps": [without_defaults({"model": stored["model"], **step})],
        "options": options,
        "inputs": stored["inputs"],
        "limits": [[cutoffs, None]],
        "clash_in_any_case": stored.get("clash_in_any_case", has_checksum),
    }


def _cutoff(threshold: float, tie_share: float) -> list[float]:
    """The threshold is some row's score. If all such rows were kept, they still are."""
    if tie_share == 1 and 0 < threshold < 1:
        threshold -= _LOGIT_ROUNDING * threshold * (1 - threshold)
    return [threshold, tie_share]


def migrated_shard(stored: dict[str, Any], has_checksum: bool) -> dict[str, Any]:
    _check(stored, _COUNTS, has_checksum)
    return {
        "version": 3,
        "rejected": stored["rejected"],
        "damaged": stored["damaged"],
        "steps": [[stored["kept"], stored["dropped"], {}]],
        "outputs": [stored["output"]] if "output" in stored else [],
    }


def without_defaults(step: dict[str, Any]) -> dict[str, Any]:
    """A step as it is recorded, so that a new option needs no new version. Zero is no default."""
    return {
        name: value
        for name, value in step.items()
        if value is not False and value not in (None, "", [], ())
    }


def _check(stored: dict[str, Any], kinds: dict[str, Any], has_checksum: bool) -> None:
    if not has_checksum and stored.keys() != kinds.keys():
        raise ValueError("not the fields of version 1")
    if not all(isinstance(stored[key], kind) for key, kind in kinds.items()):
        raise TypeError("a field of another type")
