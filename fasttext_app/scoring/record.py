"""What a scoring job keeps in its output folder, so that the job can be resumed.

The folder `.score` has each model's checksum, the options, the thresholds, and each input's size
and time of change. Over HTTP the `ETag` and `Last-Modified` stand for that time, and in a zip the
entry's checksum does. A job that differs in any of these is refused, with the difference named.

`on_error`, `any_label`, `threads`, `part` and `ray` may change. Without `keep_top` or `at_most`, so
may a shard that has no output yet. A finished output that has changed is scored again.
"""

import json
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.errors import PARSING_ERRORS, UserError, option, printable
from fasttext_app.features.cleaning import Tokenizing
from fasttext_app.native.crc import crc32c
from fasttext_app.scoring.counts import GroupCounts, ScoreCounts, StepCounts
from fasttext_app.scoring.limits import Cutoff, Limits
from fasttext_app.scoring.migrations import migrated_job, migrated_shard, without_defaults
from fasttext_app.scoring.plan import RECORD, REJECTED, InputShard, ScoreOptions
from fasttext_app.scoring.recipe import STEP_KEYS, Step
from fasttext_app.storage.drafts import clear_draft, target_of
from fasttext_app.storage.permissions import Readers
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)

VERSION = 3
_GIVEN = ("version", "steps", "options", "inputs")  # The rest is found when a job starts.


class JobRecord:
    """Refuses a folder that holds another job's output, or files that this job would replace.

    Several processes may share the folder, if each has shards of its own. `steps` are from
    `described`.
    """

    def __init__(
        self,
        out: Place,
        steps: Sequence[dict[str, Any]],
        shards: list[InputShard],
        options: ScoreOptions,
        readers: Readers,
    ) -> None:
        self.out = out
        self.file = out / RECORD / "job.json"
        self.readers = readers  # Who may read what the job writes.
        self._dropped = options.dropped
        self._shards = shards
        self._confirmed = False
        job = {
            "version": VERSION,
            "steps": steps,
            "options": _recorded(options, out),
            "inputs": {str(shard.name): [shard.size, shard.version] for shard in shards},
            "limits": [Limits() for _ in steps],
        }
        self._job = json.loads(json.dumps(job))
        self._load()

    @property
    def is_resumed(self) -> bool:
        return self._earlier is not None

    @property
    def limits(self) -> list[Limits]:
        return [
            Limits(cutoffs and {name: Cutoff(*each) for name, each in cutoffs.items()}, caps)
            for cutoffs, caps in self._job["limits"]
        ]

    @property
    def clash_in_any_case(self) -> bool:
        return self._job.get("clash_in_any_case", True)

    @property
    def _is_surveyed(self) -> bool:
        """Whether the limits come from the corpus."""
        return any(step.keys() & {"keep_top", "at_most"} for step in self._job["steps"])

    def start(self, find_limits: Callable[[], list[Limits]]) -> None:
        """Limits that are on record already come first."""
        if self._earlier is None and self._is_surveyed:
            self._job["limits"] = json.loads(json.dumps(find_limits()))
            self._load()  # Another part may have started meanwhile.
        if self._earlier != self._job:
            self._write(self.file, self._job)

    def outputs(self, shard: InputShard) -> list[Place]:
        """The file of its kept rows, and any of its dropped ones."""
        return [folder / shard.name for folder in (self.out, self._dropped) if folder]

    def counts_of(self, shard: InputShard) -> ScoreCounts | None:
        """A finished shard's counts.

        `None` if the shard is not complete, or if its output has changed since.
        """
        outputs = self.outputs(shard)
        if not all(map(self._has, [self._done(shard), *outputs])):
            return None
        remedy = f"Delete it, or name a new {option('out')}."
        done = _read(self._done(shard), migrated_shard, remedy)
        if done is None:
            return None
        if done["version"] > VERSION:
            raise UserError(f"{self._done(shard)} is from a newer fasttext-app. Use that version.")
        counts = _counts_in(done)
        for output, recorded in zip_longest(outputs, done["outputs"]):
            stamp = list(output.stamp())
            emptied = counts.kept and not stamp[0]  # All that a record with no stamp can show.
            if emptied if recorded is None else recorded != stamp:
                log.warning(
                    f"{output} has changed since it was written, so its shard is scored again."
                )
                return None
        return counts

    def clear_drafts(self, shards: list[InputShard]) -> None:
        """Remove what a killed run left of these shards. Other drafts may be in use."""
        targets = {
            file
            for shard in shards
            for file in (*self.outputs(shard), self.rejects(shard), self._done(shard))
        }
        for folder in {file.parent for file in targets}:
            for name in self._names(folder):
                if (target := target_of(name)) and folder / target in targets:
                    clear_draft(Path((folder / name).url))

    def confirm(self) -> None:
        """Call before a shard appears. Until the first does, another job can take the folder."""
        if not self._confirmed:
            found = self._read_job() or {}
            if any(found.get(key) != self._job[key] for key in ("steps", "options", "limits")):
                raise UserError(
                    f"Another job has started in {self.out}. Give every part the same model and "
                    f"options, or name a new {option('out')}."
                )
            self._confirmed = True

    def finish(self, shard: InputShard, counts: ScoreCounts) -> None:
        if not counts.rejected + counts.damaged and self._has(self.rejects(shard)):
            self.rejects(shard).remove()  # From before the shard was mended.
        done = {
            "version": VERSION,
            "rejected": counts.rejected,
            "damaged": counts.damaged,
            "steps": [
                [step.kept, step.dropped, {n: [g.kept, g.dropped] for n, g in step.groups.items()}]
                for step in counts.steps
            ],
            "outputs": [output.stamp() for output in self.outputs(shard) if output.exists()],
        }
        self._write(self._done(shard), done)

    def count_finished(self) -> int:
        """Count the shards that all parts of the job have finished so far."""
        self._listings.clear()
        return sum(self._has(self._done(shard)) for shard in self._shards)

    def rejects(self, shard: InputShard) -> Place:
        return self.out / REJECTED / f"{shard.name}.jsonl"

    def _done(self, shard: InputShard) -> Place:
        return self.out / RECORD / "done" / f"{shard.name}.json"

    def _load(self) -> None:
        """List the outputs and then read the record, as other parts write the record first."""
        self._listings: dict[Place, set[str]] = {}
        targets = [output for shard in self._shards for output in self.outputs(shard)]
        targets += map(self.rejects, self._shards)
        taken = list(filter(self._has, targets))
        finished = self._names(self.out / RECORD / "done")
        self._earlier = self._read_job()
        if finished:
            self._compare()
        elif self._earlier and any(self._earlier.get(key) != self._job[key] for key in _GIVEN):
            self._earlier = None  # That job finished no shard, so it can be replaced.
        if taken and self._earlier is None:
            is_kept = taken[0].identity().is_relative_to(self.out.identity())
            folder = option("out" if is_kept else "dropped")
            raise UserError(f"{taken[0]} exists, and is not from this job. Name a new {folder}.")
        if self._earlier:  # What that job found for itself holds for the rest of it.
            self._job = {**self._earlier, "inputs": self._job["inputs"]}

    def _read_job(self) -> Any:
        return _read(self.file, migrated_job, f"Name a new {option('out')}.")

    def _write(self, file: Place, content: dict[str, Any]) -> None:
        with file.writing(self.readers) as stream:
            stream.write(_spelled(_with_checksum(content)) + b"\n")

    def _has(self, file: Place) -> bool:
        return file.location.name in self._names(file.parent)

    def _names(self, folder: Place) -> set[str]:
        """A folder is listed once, which on a store is far quicker than asking for each file."""
        if folder not in self._listings:
            self._listings[folder] = set(folder.entries())
        return self._listings[folder]

    def _affects_output(self, name: str) -> bool:
        """A shard that has had no effect on the output yet may be mended."""
        in_both = all(name in job["inputs"] for job in (self._earlier, self._job))
        scored = self._has(self.out / name)
        return not in_both or scored or self._is_surveyed

    def _compare(self) -> None:
        if self._earlier is None:
            raise UserError(
                f"{self.out} holds a job, but {self.file} is missing. Name a new {option('out')}."
            )
        earlier = self._earlier
        now = self._job
        differences = []
        if earlier["version"] != VERSION:
            differences.append("another version of fasttext-app")
        else:
            differences += _step_differences(earlier["steps"], now["steps"])
            differences += _differences(earlier["options"], now["options"])
            changed = filter(self._affects_output, _changed(earlier["inputs"], now["inputs"]))
            for name in islice(changed, 3):
                differences.append(f"other input ({name} was added, removed or changed)")
        if differences:
            raise UserError(
                f"{self.out} holds a job that had {' and '.join(differences)}. Run that job's "
                f"command to carry on, or name a new {option('out')}."
            )


def described(
    step: Step, model_checksum: int, cleaners: Sequence[str], is_named: bool
) -> dict[str, Any]:
    """What shapes a step's output, without the options that are at their defaults.

    Files are known by their content. `is_named` says whether the step's name is written to rows.
    """

    def cleaner(name: str) -> str:
        if isinstance(name, Tokenizing):
            return f"{name.kind}={zlib.crc32(name.source.encode())}"
        return name

    options = {name: getattr(step, name) for name in STEP_KEYS if name != "any_label"}
    options["model"] = model_checksum
    options["name"] = step.name if is_named else None
    options["label"] = sorted(set(step.label))
    options["clean"] = sorted(map(cleaner, cleaners))
    options["k"] = step.k if step.k > 1 else None
    return without_defaults(options)


def _recorded(options: ScoreOptions, out: Place) -> dict[str, Any]:
    """The options of the whole job that shape the output.

    `on_error` may change: the shards that a stopped job completed had no bad rows.
    """
    recorded = {"keep": list(options.keep), "seed": options.seed, **options.dialect}
    if options.dropped:  # The two folders may be moved together.
        relative = os.path.relpath(options.dropped.location, out.location)
        recorded["dropped"] = Path(relative).as_posix()
    return recorded


def _counts_in(done: dict[str, Any]) -> ScoreCounts:
    steps = [
        StepCounts("", kept, dropped, groups={n: GroupCounts(*pair) for n, pair in groups.items()})
        for kept, dropped, groups in done["steps"]
    ]
    dropped = sum(step.dropped for step in steps)
    return ScoreCounts(steps[-1].kept, dropped, done["rejected"], done["damaged"], steps)


def _step_differences(earlier: list[dict[str, Any]], now: list[dict[str, Any]]) -> list[str]:
    if len(earlier) != len(now):
        return [f"another number of steps ({len(earlier)})"]
    return [
        f"{difference} in step {number}" if len(now) > 1 else difference
        for number, pair in enumerate(zip(earlier, now, strict=True), 1)
        for difference in _differences(*pair)
    ]


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    differences = []
    for name in _changed(earlier, now):
        value = earlier.get(name)
        if name == "model":
            differences.append("another model")
        elif name == "name":
            if value and name in now:  # Otherwise it is `dropped` that differs.
                differences.append(f"another name for the step ({printable(value)})")
        else:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value
            shown = "none" if shown in (None, "") else printable(str(shown))
            differences.append(f"another {option(name)} ({shown:.200})")
    return differences


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name) != new.get(name)]


def checksum_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            crc = crc32c(np.frombuffer(block, np.uint8), crc)
    return crc


def _read(file: Place, migrated: Callable[[Any, bool], dict[str, Any]], remedy: str) -> Any:
    """The file's fields in today's version, or `None` if there is no such file.

    Of a version that is unknown, only that number is returned.
    """
    if (source := file.read()) is None:
        return None
    with suppress(*PARSING_ERRORS, AttributeError):
        stored = json.loads(source)
        if stored.get("version", 0) > VERSION:
            return {"version": stored["version"]}
        content = {key: value for key, value in stored.items() if key != "checksum"}
        has_checksum = "checksum" in stored
        if has_checksum and stored != _with_checksum(content):
            raise ValueError("the checksum differs")
        if has_checksum and content.get("version") == VERSION:
            return content
        return migrated(content, has_checksum)
    raise UserError(f"{file} is damaged. {remedy}")


def _with_checksum(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "checksum": zlib.crc32(_spelled(content))}


def _spelled(content: dict[str, Any]) -> bytes:
    return json.dumps(content, sort_keys=True).encode()
