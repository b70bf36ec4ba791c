"""Running a job's shards as the tasks of a Ray Data pipeline.

Each shard is one task on one CPU. Ray adds a cost to each, so it does not pay for very small ones.
`--ray` alone takes the cluster in `RAY_ADDRESS`, or else the one that this machine is in, or else
starts one as `local` does. `auto` never starts one. A local Ray has no dashboard or usage
statistics, and ends with the job.

A task runs the local code, so its bytes and its record are the same. Any way of running a job can
finish it.
"""

import functools
import logging
import os
import pickle
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from logging.handlers import BufferingHandler
from typing import Any
from urllib.parse import urlsplit

from fasttext_app.errors import UserError, names_flags, naming_flags, option, require
from fasttext_app.frozen import frozen
from fasttext_app.scoring.plan import InputShard
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)


@frozen
class RayCluster:
    address: str | None = None  # By default, a Ray that is running, or else a new one here.

    def __post_init__(self) -> None:
        if "://" in (address := self.address or os.environ.get("RAY_ADDRESS", "")):
            raise UserError(
                f"Ray Data cannot run through {address}. Run the job on one of the cluster's "
                f"machines with {option(ray='auto')}, or send it there with `ray job submit`."
            )
        require("ray.data", "Scoring on Ray", "ray")
        if ":" in address:
            _check_listening(address)

    def map(
        self,
        work: Callable[[InputShard], Any],
        shards: list[InputShard],
        limit: int | None,
        shared: Sequence[Place] = (),
    ) -> Generator[tuple[InputShard, Any], None, None]:
        """Each shard with its result, as it finishes. Call it while `connected`.

        At most `limit` are worked on at once. Every worker must see the files that are `shared`.
        """
        ray: Any = import_module("ray")
        numbers = ray.data.range(len(shards), override_num_blocks=len(shards))
        arguments = [ray.put((work, shards, shared)), names_flags()]
        tasks = numbers.map(_task, fn_args=arguments, concurrency=limit)
        for batch in tasks.iter_batches(batch_size=None, prefetch_batches=0):
            for shard, result, warnings in map(pickle.loads, batch["outcome"]):
                for warning in warnings:
                    log.warning(warning)
                if isinstance(result, UserError):
                    raise result
                yield shard, result

    @contextmanager
    def connected(self) -> Iterator[None]:
        """A Ray that this process has started already is used, and is left running."""
        import ray.data

        with ExitStack() as undo:
            logger = logging.getLogger("ray.data")
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
            context = ray.data.DataContext.get_current()
            undo.callback(setattr, context, "enable_progress_bars", context.enable_progress_bars)
            context.enable_progress_bars = False
            if not ray.is_initialized():
                self._start(ray)
                undo.callback(ray.shutdown)
            elif self.address not in (
                None,
                "auto",
                running := ray.get_runtime_context().gcs_address,
            ):
                raise UserError(
                    f"This process is connected to the Ray at {running}, not {self.address}. "
                    "Pass ray=True to use that one, or call ray.shutdown() first."
                )
            try:
                yield
            except ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise UserError(
                    f"A Ray worker failed ({reason}). Check that every machine has this version "
                    "of fasttext-app and enough memory, then run this again."
                ) from error

    def _start(self, ray: Any) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            ray.init(
                self.address,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(f"Cannot connect to Ray ({error}). {_remedy()}") from error


def _check_listening(address: str) -> None:
    """Refuse an address at which nothing listens.

    Ray itself would try a mistyped address for more than ten minutes.
    """
    try:
        head = urlsplit(f"//{address}")
        socket.create_connection((head.hostname, head.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray answers at {address} ({error}). {_remedy()}") from error


def _remedy() -> str:
    return f"Check the address and the cluster, or pass {option(ray='local')} to start Ray here."


def _task(row: dict[str, int], reference: Any, flags: bool) -> dict[str, bytes]:
    work, shards, shared = _fetch(reference)
    shard = shards[row["id"]]
    notices = BufferingHandler(capacity=1000)
    logging.getLogger("fasttext_app").handlers = [notices]
    try:
        with naming_flags(flags):
            _check_shared([shard.source.place, *shared])
            result = work(shard)
    except (UserError, OSError) as error:
        result = UserError(str(error))  # Were it raised, Ray would wrap it in tracebacks.
    warnings = [notice.getMessage() for notice in notices.buffer]
    return {"outcome": pickle.dumps((shard, result, warnings))}


@functools.lru_cache(maxsize=1)
def _fetch(reference: Any) -> Any:
    """Once for each worker. Those on one machine share the model's arrays."""
    import ray

    return ray.get(reference)


def _check_shared(places: Sequence[Place]) -> None:
    """Refuse a worker that cannot see the output folder.

    It would write to a disk of its own.
    """
    for place in places:
        if not place.exists():
            raise UserError(
                f"The Ray worker on {socket.gethostname()} cannot see {place}. Keep the inputs "
                f"and {option('out')} on an object store, or on a disk that every machine has at "
                "the same path."
            )
