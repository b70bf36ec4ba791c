"""A run from where it stands to its end, and what is done at its pauses."""

import logging
from collections.abc import Callable
from contextlib import closing
from time import monotonic

from fasttext_app.config import Training
from fasttext_app.engines.interface import Engine, State
from fasttext_app.native.threads import ahead
from fasttext_app.training.feed import Feed, windows_between
from fasttext_app.training.interrupts import Interrupts
from fasttext_app.training.job import Job
from fasttext_app.training.loop import Loop
from fasttext_app.training.schedule import Schedule
from fasttext_app.training.standing import Standing

log = logging.getLogger(__name__)


def run_course(
    job: Job,
    settings: Training,
    schedule: Schedule,
    feed: Feed,
    engine: Engine,
    standing: Standing,
    judge: Callable[[State, int], float] | None,
    last_epoch: int | None,
) -> None:
    """Train until `standing` is over. With a `judge`, that is when its scores stop rising."""
    team, checkpoint, at = job.team, job.checkpoint, standing.at
    seed = [settings.seed, team.rank] if team.size > 1 else [settings.seed]
    # The next window is made while this one trains, which on a GPU may take no longer.
    windows = ahead(windows_between(feed, at.done, schedule.total, seed))
    loop = Loop(engine, windows, schedule, job.observe)
    merge = team.merger(engine)
    began = None
    if checkpoint:
        checkpoint.wait()
    with closing(windows), Interrupts(bool(checkpoint)) as interrupts:
        while not standing.over:
            loop.train_round(at)
            began = began or monotonic() - at.seconds  # The first round may have compiled.
            due = bool(checkpoint and team.leads and checkpoint.is_due())
            at.seconds, caught, save = team.highest(monotonic() - began, interrupts.caught, due)
            merge()

            epoch, whole = schedule.epoch_of(at.done), at.done % schedule.epoch == 0
            ended = schedule.share(at.done, at.seconds) == 1
            standing.over = ended or (whole and epoch == last_epoch)
            if judge and (whole or standing.over):
                _validate(job, settings, standing, engine.state(), judge, epoch)
            if checkpoint and team.leads and (save or caught or standing.over):
                standing.state = engine.state()
                checkpoint.save(standing)
            if checkpoint and caught:
                log.info(f"Saved {checkpoint.path}. Run the same command to carry on.")
                team.highest(0)  # A rank that left before the save would have the others killed.
                interrupts.deliver(int(caught))
    standing.state = engine.state()


def _validate(
    job: Job,
    settings: Training,
    standing: Standing,
    state: State,
    judge: Callable[[State, int], float],
    epoch: int,
) -> None:
    verdicts, score = standing.verdicts, job.team.from_leader(lambda: judge(state, epoch))
    if score > verdicts.best_score:
        verdicts.last_gain = epoch
    standing.over |= epoch - verdicts.last_gain >= settings.patience
    if score >= verdicts.best_score:
        verdicts.best_epoch, verdicts.best_score = epoch, score
        standing.best = None  # The last copy is freed first. At the end, the state itself serves.
        if not standing.over:
            standing.best = state.copy()
