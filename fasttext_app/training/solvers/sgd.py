"""Stochastic gradient descent: choosing an engine and a schedule, resuming, and the loop."""

import json
import logging
import math
import zlib
from contextlib import closing
from dataclasses import asdict, replace

from fasttext_app.config import Runtime, Training, show
from fasttext_app.data.batch import DatasetStats
from fasttext_app.engines.choice import choose_runtime, self_tested, start_engine
from fasttext_app.engines.interface import State, adagrad_sums
from fasttext_app.model.backend import NotFinite
from fasttext_app.model.classifier import Classifier
from fasttext_app.native.threads import ahead
from fasttext_app.tasks.losses import loss_named
from fasttext_app.training import defaults
from fasttext_app.training.checkpoint import RunRecord, TrainerState
from fasttext_app.training.finalize import diverged
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.loader import StreamingLoader, buffers_between
from fasttext_app.training.problem import Problem
from fasttext_app.training.solvers import Solution
from fasttext_app.training.solvers.sgd_loop import Schedule, TrainingLoop
from fasttext_app.training.validation import Validation

log = logging.getLogger(__name__)

# Work is counted in multiplications.
_MULTIPLIES_PER_SECOND = 2e9  # On one thread.
_CHUNK_WORK = 2e8  # The work that each thread does between checks for Ctrl-C.
_ROW_OVERHEAD = 16  # The work of fetching a row, or of turning a score into a probability.
_MIN_BATCHES_PER_CHUNK = 16  # For each thread, so that waiting for the last one costs little.
_STEPS_PER_GPU_CHUNK = 256  # A whole number of CUDA graphs, so that none is padded.
# The share of a GPU's free memory for the model. The rest is for examples and steps.
_GPU_SHARE = 0.8
_WORK_PER_MERGED_CELL = 100  # Training does this much between merges, for each cell of the model.
_MIN_MERGES_PER_EPOCH = 4


def solve(problem: Problem, job: TrainingJob, validation: Validation | None) -> Solution:
    """Fit the problem by stochastic gradient descent.

    With `validation`, stop when its scores have stopped rising, and keep the best epoch.
    """
    group = job.group
    loader = problem.loader
    weights = problem.first_weights(problem.settings)
    work = example_work(
        problem.dataset.stats, problem.settings, weights.output.shape[1], problem.collate.added_rows
    )
    settings, runtime = _choose_engine(problem.settings, weights, work, len(loader), job)
    schedule = _schedule(settings, runtime, weights, work, len(loader), job)
    state = TrainerState(replace(weights, accumulators=adagrad_sums(weights, settings)))
    if not job.quiet:
        _announce(problem, settings, runtime, group.size)
        if isinstance(loader, StreamingLoader):
            log.info(f"Streaming from disk, {_counted(loader.buffer_size, 'example')} at a time.")

    saving = None
    if job.checkpoint or group.size > 1:
        run = _record(problem, settings, validation, job)
        group.check_same(
            run.fingerprint | {"device": runtime.device, "merge_every": schedule.round}
        )
        if job.checkpoint:
            saving = job.checkpoint, run
            state = _resumed(state, run, schedule, job)

    with group.failing_together():
        engine_settings = problem.engine_settings(settings)
        engine = start_engine(runtime, engine_settings, state.weights, problem.label_counts)

    def current_model() -> Classifier:
        if live_state := getattr(engine, "live_state", None):
            return problem.model_on_device(live_state(), settings, str(runtime.device))
        return problem.model(engine.state(), settings)

    def validate(epoch: int) -> float:
        assert validation
        try:
            return group.broadcast(lambda: validation.score_epoch(current_model(), epoch, job))
        except NotFinite as error:
            raise diverged(settings.lr) from error

    seed = [settings.seed, group.rank] if group.size > 1 else [settings.seed]
    # The next buffer is made while this one trains, which on a GPU may take no longer.
    with closing(ahead(buffers_between(loader, state.at.done, schedule.total, seed))) as buffers:
        loop = TrainingLoop(engine, buffers, schedule, job.observe)
        scorer = validate if validation else None
        loop.run(state, group, saving, scorer, settings.patience, job.last_epoch)

    last_epoch = schedule.epoch_of(state.at.done)
    best_epoch = state.early_stopping.best_epoch or last_epoch
    if validation and not job.quiet:
        if schedule.share(state.at.done, state.at.seconds) < 1:
            log.info(f"Stopped early, after epoch {last_epoch}.")
        log.info(f"Keeping epoch {best_epoch}.")
    model = problem.model(state.best or state.weights, settings, in_place=True)
    return Solution(model, runtime, best_epoch)


def example_work(stats: DatasetStats, settings: Training, width: int, added_rows: int) -> float:
    """The multiplications in one example's step."""
    labels = len(stats.label_counts)
    output_rows = loss_named(settings.loss).rows_per_step(labels, settings.negatives)
    return (stats.ids / stats.examples + output_rows + added_rows) * (width + _ROW_OVERHEAD)


def run_work(work: float, examples: int, settings: Training, job: TrainingJob) -> float:
    """The multiplications in a whole run, if each of an epoch's `examples` takes `work`."""
    limits = job.config.runtime
    most = (limits.seconds or math.inf) * _MULTIPLIES_PER_SECOND * job.threads
    return min(work * _total_examples(settings, limits, examples), most)


def _choose_engine(
    settings: Training, weights: State, work: float, examples: int, job: TrainingJob
) -> tuple[Training, Runtime]:
    limits = job.config.runtime
    runtime = choose_runtime(limits, settings, run_work(work, examples, settings, job))
    if not (limits.device or limits.engine):
        runtime = _where_it_fits(runtime, settings, weights, job)
    settings = defaults.for_engine(settings, runtime.engine, examples)
    with job.group.failing_together():
        return settings, self_tested(runtime, settings, weights)


def _where_it_fits(
    runtime: Runtime, settings: Training, weights: State, job: TrainingJob
) -> Runtime:
    """GPUs that nobody asked for are given up by all ranks, if the model would fill any of them."""
    too_large = False
    if runtime.device == "cuda":
        from fasttext_app.engines.cuda.device import free_bytes

        copies = 2 if job.group.size > 1 else 1
        size = copies * sum(array.nbytes for array in weights.arrays())
        too_large = size >= _GPU_SHARE * free_bytes("cuda")
    if not job.group.all_reduce_max(too_large)[0]:
        return runtime
    log.warning("The model does not fit in the GPU's free memory, so the CPU trains it.")
    return choose_runtime(replace(runtime, device="cpu", engine=None), settings, math.inf)


def _schedule(
    settings: Training,
    runtime: Runtime,
    weights: State,
    work: float,
    examples: int,
    job: TrainingJob,
) -> Schedule:
    assert runtime.threads and settings.batch_size and settings.lr
    batch = settings.batch_size
    steps = _STEPS_PER_GPU_CHUNK
    if runtime.engine != "triton":
        fewest = _MIN_BATCHES_PER_CHUNK if loss_named(settings.loss).batched else 1
        steps = max(int(_CHUNK_WORK * runtime.threads / work / batch), fewest * runtime.threads)

    pause = batch * steps if job.checkpoint or runtime.seconds else examples
    if job.group.size > 1:
        cells = sum(array.size for array in weights.arrays())
        merge_work = max(_WORK_PER_MERGED_CELL * cells, _MULTIPLIES_PER_SECOND)
        usual = min(merge_work / work, examples / _MIN_MERGES_PER_EPOCH)
        pause = batch * math.ceil((runtime.merge_every or usual) / batch)
    return Schedule(
        epoch=examples,
        total=_total_examples(settings, runtime, examples),
        seconds=runtime.seconds or math.inf,
        lr=settings.lr,
        chunk=batch * steps,
        round=pause,
        # A GPU's speed beside its links varies too much to work out, so its merges are timed.
        paced=runtime.device == "cuda" and not runtime.merge_every,
    )


def _total_examples(settings: Training, runtime: Runtime, examples: int) -> float:
    by_epochs = settings.epochs * examples if settings.epochs else math.inf
    return min(by_epochs, (runtime.steps or math.inf) * (settings.batch_size or 1))


def _record(
    problem: Problem, settings: Training, validation: Validation | None, job: TrainingJob
) -> RunRecord:
    dataset = problem.dataset
    labels = dataset.label_names, dataset.stats.label_counts.tolist()
    init_checksum = job.initializer.checksum()
    fingerprint = {
        "examples": len(dataset),
        "labels": len(dataset.label_names),
        "data_fingerprint": dataset.fingerprint,
        "labels_checksum": zlib.crc32(json.dumps(labels).encode()),
        **(validation.fingerprint() if validation else {"valid": "none"}),
        **asdict(dataset.encoder.settings),
        **asdict(problem.tfidf.settings),
        **asdict(settings),
        "steps": job.config.runtime.steps,
        "seconds": job.config.runtime.seconds,
        "ranks": job.group.size,
        "has_teacher": job.teacher_name is not None,
        "teacher_checksum": job.word_vectors and job.word_vectors.checksum,
        "has_init": init_checksum is not None,
        "init_checksum": init_checksum,
    }
    del fingerprint["solver"]  # These steps are the same, whichever others follow them.
    values = job.config.values()
    given = sorted(name for name in job.config.given if values[name] is not None)
    held_out = validation.held_out if validation else None
    lacks = job.saved.lacks if job.saved else frozenset()
    return RunRecord(fingerprint, given, problem.tfidf.row_ids, held_out, lacks)


def _resumed(
    fresh: TrainerState, run: RunRecord, schedule: Schedule, job: TrainingJob
) -> TrainerState:
    checkpoint = job.checkpoint
    if not checkpoint or not checkpoint.saved:
        return fresh
    if checkpoint.saved.must_restart(run.fingerprint):
        kept = checkpoint.set_aside()
        log.info(
            f"{checkpoint.path} cannot be resumed with this teacher, so training starts again. "
            f"The earlier release's file is now {kept}."
        )
        return fresh
    checkpoint.check_same(run.fingerprint)
    state = job.group.broadcast(lambda: checkpoint.load(fresh.weights, schedule.total))
    share = 1 if state.over else schedule.share(state.at.done, state.at.seconds)
    log.info(f"Carrying on from {checkpoint.path}, where training is {share:.0%} done.")
    return state


def _announce(problem: Problem, settings: Training, runtime: Runtime, ranks: int) -> None:
    dataset = problem.dataset
    features = dataset.encoder.settings
    bounds = {"epoch": settings.epochs, "step": runtime.steps, "second": runtime.seconds}
    length = " or ".join(_counted(count, unit) for unit, count in bounds.items() if count)
    loss = f"{settings.loss} with a margin" if settings.margin else settings.loss
    targets = dataset.stats.targets.describe()
    log.info(
        f"{len(dataset):,} examples, {targets}, "
        f"{len(problem.tfidf.row_ids):,} table rows. dim {settings.dim}, {loss}, "
        f"{length} from lr {settings.lr:.3g}, word n-grams {features.word_ngrams}, "
        f"character n-grams {show(features.char_ngrams)}."
    )
    in_ranks = f" in each of {ranks} ranks" if ranks > 1 else ""
    log.info(
        f"Training on {runtime.device} with the {runtime.engine} engine, "
        f"{_counted(runtime.threads, 'thread')}{in_ranks}."
    )


def _counted(count: float | None, unit: str) -> str:
    return f"{count:,.15g} {unit}" if count == 1 else f"{count:,.15g} {unit}s"
