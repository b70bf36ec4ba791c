"""Reading ahead, to find a step's limits before any row is written.

Each row has a random key, and a sample is the rows with the least keys. So it does not depend on
the order in which shards are read, and all the tasks of an array agree on it.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import option, printable
from fasttext_app.frozen import frozen
from fasttext_app.scoring.counts import check_group_count
from fasttext_app.scoring.job import open_shard
from fasttext_app.scoring.limits import NO_CAP, Limits, cutoff_for
from fasttext_app.scoring.plan import InputShard, ScoreOptions
from fasttext_app.scoring.rows import NO_GROUP, Groups, Lines
from fasttext_app.scoring.shards import ShardBatch, ShardCodec, process_shards
from fasttext_app.scoring.stages import Stage

log = logging.getLogger(__name__)

SAMPLE_SHARDS = 32  # With no groups, reading stops after this many shards if the sample is full.
SAMPLE_ROWS = 50_000  # For each group.

# Calls a function for each shard on a cluster, and gives each shard with its result.
Distribute = Callable[[Callable[[InputShard], Any], list[InputShard]], Iterable[tuple[Any, Any]]]


class Drawn(NamedTuple):
    keys: NDArray[np.int64]  # The lines of one row share a key.
    values: np.ndarray


class Sample:
    """For each group, what was drawn for the rows with the `size` least keys."""

    def __init__(self, size: int) -> None:
        self.bounds: dict[str, int] = {}  # For a group that is full: no greater key can enter.
        self._size = size
        self._parts: dict[str, list[Drawn]] = defaultdict(list)
        self._room: dict[str, int] = {}  # How much more a group takes before it is trimmed.

    def add(self, group: str, drawn: Drawn) -> None:
        self._parts[group].append(drawn)
        check_group_count(len(self._parts))
        self._room[group] = self._room.get(group, self._size) - len(drawn.keys)
        if self._room[group] <= 0:
            self._trim(group)

    def groups(self) -> dict[str, Drawn]:
        return {group: self._trim(group) for group in self._parts}

    def _trim(self, group: str) -> Drawn:
        drawn = Drawn(*map(np.concatenate, zip(*self._parts[group], strict=True)))
        distinct = np.unique(drawn.keys)
        if len(distinct) >= self._size:
            self.bounds[group] = int(distinct[self._size - 1])
            stays = drawn.keys <= self.bounds[group]
            drawn = Drawn(drawn.keys[stays], drawn.values[stays])
        self._parts[group] = [drawn]
        self._room[group] = max(self._size, len(drawn.keys)) // 4
        return drawn


@frozen
class Survey:
    """It samples the rows that reach the last stage or, for `at_most`, those that pass it."""

    stages: Sequence[Stage]
    options: ScoreOptions
    purpose: str  # "keep_top" or "at_most".
    size: int

    def __call__(self, shard: InputShard) -> dict[str, Drawn]:
        sample = Sample(self.size)
        self.read(shard, sample, threads=1)
        return sample.groups()

    def read(self, shard: InputShard, sample: Sample, threads: int) -> None:
        def draw(_: ShardCodec, batch: ShardBatch) -> list[tuple[str, Drawn]]:
            return list(self._draw(batch, sample))

        with closing(process_shards([open_shard(shard, self.options)], draw, threads)) as coming:
            codec, processed = next(coming)
            for parts, _ in codec.results(processed, lambda rejection: None):
                for group, drawn in parts:
                    sample.add(group, drawn)

    def _draw(self, batch: ShardBatch, sample: Sample) -> Iterator[tuple[str, Drawn]]:
        """A row is scored no further once it is known that its key cannot enter the sample."""
        last = self.stages[-1]
        rows = batch.rows
        for stage in self.stages:
            if groups := last.groups_of(rows):
                bounds = groups.look_up(sample.bounds, NO_CAP)
                rows = rows.select(last.keys(rows, self.purpose) <= bounds)
            if stage is not last:
                verdict = stage.judge(rows)
                rows = verdict.rows.select(verdict.kept)
        keys = last.keys(rows, self.purpose)
        if self.purpose == "at_most":
            verdict = last.judge(rows)
            kept = verdict.kept
            yield from _by_group(verdict.groups.take(kept), Drawn(keys[kept], kept[kept]))
            return
        texts = rows.batch(last.number)
        for part in last.judged(rows, Lines(texts) if last.step.by_line else texts):
            yield from _by_group(part.groups, Drawn(keys[part.rows], part.scores.values[:, 0]))


def _by_group(groups: Groups, drawn: Drawn) -> Iterator[tuple[str, Drawn]]:
    for name, rows in groups.members():
        yield name, Drawn(drawn.keys[rows], drawn.values[rows])


def find_limits(
    stages: Sequence[Stage],
    shards: list[InputShard],
    options: ScoreOptions,
    threads: int,
    distribute: Distribute | None,
) -> list[Limits]:
    """Find each step's limits in turn, since they depend on the steps before it."""

    def of_some_shards(survey: Survey) -> Sample:
        sample = Sample(survey.size)
        order = np.random.default_rng(options.seed).permutation(len(shards))
        for count, at in enumerate(order, 1):
            survey.read(shards[at], sample, threads)
            if count >= SAMPLE_SHARDS and sample.groups() and NO_GROUP in sample.bounds:
                break
        return sample

    def of_all_shards(survey: Survey) -> Sample:
        sample = Sample(survey.size)
        if distribute:
            for _, groups in distribute(survey, shards):
                for group, drawn in groups.items():
                    sample.add(group, drawn)
        else:
            for shard in shards:
                survey.read(shard, sample, threads)
        return sample

    done: list[Stage] = []
    for stage in stages:
        step = stage.step
        whose = f" of step {printable(step.name)}" if len(stages) > 1 else ""
        if step.keep_top:
            survey = Survey([*done, stage], options, "keep_top", SAMPLE_ROWS)
            if step.by:  # A group may be in one shard alone.
                log.info(f"Reading every shard, to find the thresholds{whose}.")
                sample = of_all_shards(survey)
            else:
                log.info(f"Reading a sample, to find the threshold{whose}.")
                sample = of_some_shards(survey)
            groups = sample.groups().items()
            cutoffs = {name: cutoff_for(drawn.values, step.keep_top) for name, drawn in groups}
            stage = replace(stage, limits=Limits(cutoffs))
        if step.at_most:
            log.info(f"Reading every shard, to choose the rows for {option('at_most')}{whose}.")
            sample = of_all_shards(Survey([*done, stage], options, "at_most", step.at_most))
            sample.groups()  # It makes the bounds exact.
            stage = replace(stage, limits=stage.limits._replace(caps=sample.bounds))
        done.append(stage)
    return [stage.limits for stage in done]
