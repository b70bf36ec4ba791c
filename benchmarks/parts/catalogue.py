"""Every part, by its name."""

from benchmarks.parts.accuracy import (
    accuracy,
    accuracy_few,
    accuracy_nltk,
    accuracy_unseen,
    engines,
)
from benchmarks.parts.compat import classic, imported_speed, same_scores, shared_memory
from benchmarks.parts.compression import compression
from benchmarks.parts.formats import formats, pieces
from benchmarks.parts.growth import growth
from benchmarks.parts.improving import calibration, tuning, tuning_nltk, wrong_labels
from benchmarks.parts.labelling import labelling, labelling_page
from benchmarks.parts.large import large
from benchmarks.parts.limits import limits
from benchmarks.parts.many_labels import many_labels
from benchmarks.parts.onnx_export import onnx_agreement, onnx_speed
from benchmarks.parts.probabilities import moderation, probabilities, regression
from benchmarks.parts.rejecting import rejecting
from benchmarks.parts.report import large_report
from benchmarks.parts.scale import scale
from benchmarks.parts.scoring import scoring, scoring_memory, wide_identifier
from benchmarks.parts.serving import crowd, serving
from benchmarks.parts.shipping import shipping
from benchmarks.parts.small_data import accuracy_small
from benchmarks.parts.speed import speed
from benchmarks.parts.startup import startup
from benchmarks.parts.teaching import few_labels, teaching
from benchmarks.parts.trees import trees


def _by_name(*groups):
    return {part.__name__: part for group in groups for part in group}


# These return the figures that the docs show. The others only print theirs.
IN_DOCS = _by_name(
    (startup, speed, scoring, wide_identifier),
    (accuracy_unseen, accuracy, compression, same_scores, few_labels),
)
PARTS = IN_DOCS | _by_name(
    (accuracy_nltk, accuracy_few, accuracy_small, engines, many_labels, trees, pieces),
    (teaching, labelling, labelling_page),
    (moderation, rejecting, regression, probabilities, calibration),
    (wrong_labels, tuning, tuning_nltk),
    (large, growth, scale, formats, scoring_memory, limits, large_report),
    (classic, imported_speed, shared_memory),
    (serving, crowd, onnx_agreement, onnx_speed, shipping),
)
