"""Bringing the description of an older model up to date. Files and pickles both pass through here.

The arrays have never changed their meaning. `file.py` describes the newest version, and the
constants below give what each earlier one lacks. A setting that it lacks is false or 0, and its
solver is `sgd`. It has no tree, fields or rejection rule. Version 1 has no `label_counts`.
"""

from dataclasses import asdict

from fasttext_app.config import Features, Training
from fasttext_app.model.container import Description
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.tasks.choice import implied_task

VERSION = 5

# What a model of version 1 to 4 means by a key that it lacks.
_SINCE_VERSION_2 = {"stepped": False, "label_prefix": LABEL_PREFIX, "calibration": None}
_SINCE_VERSION_3 = {"code_bits": 0}
_SINCE_VERSION_4 = {
    "rescaling": [1, 0, 0, 0],
    "odds": None,
    "text_columns": [],
    "stored_width": None,
}
_SINCE_VERSION_5 = {"abstains": False, "card": None}
_SETTINGS_SINCE_VERSION_4 = "strip_invisible", "relevance"
_SETTINGS_SINCE_VERSION_5 = (
    "hide_rare_words",
    "char_ngram_bytes",
    "separate_fields",
)


def migrated(description: Description) -> Description:
    """The description as the newest version has it, with every key."""
    if description["version"] == VERSION:
        return description
    return {
        **_SINCE_VERSION_2,
        **_SINCE_VERSION_3,
        **_SINCE_VERSION_4,
        **_SINCE_VERSION_5,
        "task": _implied_task(description),
        **description,
        "features": asdict(Features.from_stored(description["features"])),
        "training": asdict(Training.from_stored(description["training"])),
        "version": VERSION,
    }


def fingerprinted(description: Description) -> Description:
    """The description without the keys that a migration would add.

    A checkpoint knows its `--init` model by a checksum of this, so a new key must not change it.
    """
    task = {"task": _implied_task(description)}
    implied = _SINCE_VERSION_3 | _SINCE_VERSION_4 | _SINCE_VERSION_5 | task
    kept = {
        key: value
        for key, value in description.items()
        if key not in implied or value != implied[key]
    }
    later_settings = _SETTINGS_SINCE_VERSION_4 + _SETTINGS_SINCE_VERSION_5
    for group in ("features", "training"):
        settings = description[group].items()
        kept[group] = {key: value for key, value in settings if value or key not in later_settings}
    kept["training"].pop("solver", None)  # It says nothing that the weights do not.
    keys = {*kept, *kept["features"], *kept["training"]}
    has_later_loss = kept["training"]["loss"] in ("regression", "sampled")
    if has_later_loss or keys & {"task", *_SINCE_VERSION_4, *_SETTINGS_SINCE_VERSION_4}:
        return kept | {"version": 4}
    return kept | {"version": 3 if "code_bits" in kept else 2}


def _implied_task(description: Description) -> str:
    calibration = description.get("calibration")
    has_thresholds = bool(calibration and calibration["thresholds"])
    return implied_task(description["training"]["loss"], has_thresholds).name
