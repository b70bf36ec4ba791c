"""Taking a batch of rows through a job's steps. Each sees only the rows that are left."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.scoring.counts import GroupCounts, ScoreCounts, StepCounts
from fasttext_app.scoring.limits import NO_CAP, Limits, in_top, random_keys, tie_draws
from fasttext_app.scoring.recipe import Step
from fasttext_app.scoring.rows import Groups, Lines, Output, Rows
from fasttext_app.scoring.scorer import ROWS_AT_ONCE, BatchScorer, Scores


class Judged(NamedTuple):
    """Texts that a threshold applies to: those of whole rows, or some of their lines."""

    batch: Batch
    rows: np.ndarray  # The row of each.
    scores: Scores
    groups: Groups


class Verdict(NamedTuple):
    rows: Rows  # All that the step was given, with its label and any rewritten text.
    kept: NDArray[np.bool_]
    columns: dict[str, pa.Array]
    groups: Groups
    blank: int  # How many of the texts were.


@frozen
class Stage:
    """A step that is ready to run."""

    step: Step
    number: int  # From 0.
    scorer: BatchScorer
    seed: int
    limits: Limits = field(default_factory=Limits)

    @property
    def counted_by(self) -> str | None:
        """The column that the summary's groups come from."""
        return self.step.by or (self.scorer.label_field if self.step.has_table else None)

    def keys(self, rows: Rows, purpose: str) -> NDArray[np.int64]:
        return random_keys(rows, f"{self.seed} {self.number} {purpose}")

    def groups_of(self, rows: Rows) -> Groups | None:
        """`None` if they are labels that the rows do not have yet."""
        if self.step.by is None:
            return Groups.one(len(rows))
        if column := rows.fields[self.number].group:
            return Groups.of(rows.cells[column])
        return Groups.of(rows.labels[self.step.by]) if self.step.by in rows.labels else None

    def judged(self, rows: Rows, texts: Batch | Lines) -> Iterator[Judged]:
        known = self.groups_of(rows)
        for batch in texts.batches(ROWS_AT_ONCE) if isinstance(texts, Lines) else [texts]:
            scores = self.scorer.scores(batch, judged=bool(self.step.filters))
            places = np.searchsorted(rows.lines, batch.lines)
            groups = self._own_groups(scores) if known is None else known.take(places)
            yield Judged(batch, places, scores, groups)

    def judge(self, rows: Rows) -> Verdict:
        batch = rows.batch(self.number)
        if self.step.by_line:
            lines = Lines(batch)
            passed = [self._passes(rows, part) for part in self.judged(rows, lines)]
            texts, kept = lines.passing(np.concatenate(passed))
            groups = self.groups_of(rows)
            rows = rows.with_texts(rows.fields[self.number].texts[0], texts)
            scores = self.scorer.scores(rows.batch(self.number), judged=False)
            groups = groups or self._own_groups(scores)
        else:
            (whole,) = self.judged(rows, batch)
            kept = self._passes(rows, whole)
            scores = whole.scores
            groups = whole.groups
        if self.limits.caps:
            kept &= self.keys(rows, "at_most") <= groups.look_up(self.limits.caps, NO_CAP)
        columns = self.scorer.columns(scores)
        if name := self.scorer.label_field:
            rows = replace(rows, labels={**rows.labels, name: columns[name]})
        return Verdict(rows, kept, columns, groups, int(batch.blank().sum()))

    def counts(self, verdict: Verdict) -> StepCounts:
        kept = verdict.kept
        counts = StepCounts(kept=int(kept.sum()), dropped=int((~kept).sum()))
        if name := self.counted_by:
            groups = verdict.groups if self.step.by else Groups.of(verdict.columns[name])
            sizes = (
                np.bincount(groups.numbers[rows], minlength=len(groups.names)).tolist()
                for rows in (kept, ~kept)
            )
            counts.groups = dict(zip(groups.names, map(GroupCounts, *sizes), strict=True))
        return counts

    def _own_groups(self, scores: Scores) -> Groups:
        return Groups.of(self.scorer.names(scores.labels[:, 0]))

    def _passes(self, rows: Rows, texts: Judged) -> NDArray[np.bool_]:
        if not self.step.filters:
            return np.ones(len(texts.batch), np.bool_)
        if self.limits.cutoffs is None:
            return self.scorer.passes(texts.batch, texts.scores)
        draws = tie_draws(rows, self.number)[texts.rows]
        return in_top(self.limits.cutoffs, texts.groups, texts.scores.values[:, 0], draws)


class Outcome(NamedTuple):
    kept: Output
    last_steps: NDArray[np.int32]  # For each row, the last step that saw it.
    counts: ScoreCounts
    blank: list[int]  # By step.


def run_stages(stages: Sequence[Stage], rows: Rows) -> Outcome:
    is_left = np.ones(len(rows), np.bool_)
    last_steps = np.zeros(len(rows), np.int32)
    columns: dict[str, pa.Array] = {}
    counts = []
    blank = []
    for stage in stages:
        verdict = stage.judge(rows)
        counts.append(stage.counts(verdict))
        blank.append(verdict.blank)
        columns |= {name: _spread(cells, is_left) for name, cells in verdict.columns.items()}
        texts = {name: _spread(cells, is_left) for name, cells in verdict.rows.rewritten.items()}
        last_steps[is_left] = stage.number
        is_left[np.flatnonzero(is_left)[~verdict.kept]] = False
        if stage is not stages[-1]:
            rows = verdict.rows.select(verdict.kept)
    total = ScoreCounts(counts[-1].kept, len(is_left) - counts[-1].kept, steps=counts)
    return Outcome(Output(is_left, columns, texts), last_steps, total, blank)


def _spread(cells: pa.Array, has_cell: NDArray[np.bool_]) -> pa.Array:
    """A column with the cells in these rows, and nulls in the others."""
    if len(cells) == len(has_cell):
        return cells
    nulls = pa.nulls(len(has_cell), cells.type)
    return pc.replace_with_mask(nulls, arrow.from_numpy(has_cell), cells)
