"""What a scoring job keeps in its output folder, so that the job can be resumed."""

import json
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.errors import PARSING_ERRORS, UserError, option
from fasttext_app.native.crc import crc32c
from fasttext_app.scoring.plan import RECORD, REJECTED, Cutoff, InputShard, ScoreOptions
from fasttext_app.storage.drafts import clear_draft, target_of
from fasttext_app.storage.permissions import Readers
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)

VERSION = 2
_JOB = {"version": int, "model": int, "options": dict, "inputs": dict, "threshold": Real | None}
_GIVEN = ("version", "model", "options", "inputs")  # The rest is found when a job starts.
_COUNTS = dict.fromkeys(("kept", "dropped", "rejected", "damaged"), int)


@dataclass
class ScoreCounts:
    """What `score` did with a corpus."""

    kept: int = 0  # Rows that were written.
    dropped: int = 0  # Rows below the threshold.
    rejected: int = 0  # Malformed rows.
    damaged: int = 0  # Shards that could not be read to the end.

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        return ScoreCounts(
            **{name: count + getattr(other, name) for name, count in asdict(self).items()}
        )


class JobRecord:
    """Refuses a folder that holds another job's output, or files that this job would replace.

    Several processes may share the folder, if each has shards of its own.
    """

    def __init__(
        self,
        out: Place,
        model: Path,
        shards: list[InputShard],
        options: ScoreOptions,
        readers: Readers,
    ) -> None:
        self.out = out
        self.file = out / RECORD / "job.json"
        self.readers = readers  # Who may read what the job writes.
        self._shards = shards
        self._confirmed = False
        job = {
            "version": VERSION,
            "model": _checksum(model),
            "options": _recorded(options),
            "inputs": {str(shard.name): [shard.size, shard.version] for shard in shards},
            "threshold": options.keep_above,
        }
        self._job = json.loads(json.dumps(job))
        self._load()

    @property
    def is_resumed(self) -> bool:
        return self._earlier is not None

    @property
    def cutoff(self) -> Cutoff | None:
        threshold = self._job["threshold"]
        return None if threshold is None else Cutoff(threshold, self._job.get("tie_share", 1.0))

    @property
    def clash_in_any_case(self) -> bool:
        return self._job.get("clash_in_any_case", True)

    def start(self, find_cutoff: Callable[[], Cutoff]) -> None:
        """`find_cutoff` is for `--keep-top`. One that is on record already comes first."""
        if self._earlier is None and self._job["options"]["keep_top"]:
            self._job |= find_cutoff()._asdict()
            self._load()  # Another part may have started meanwhile.
        if self._earlier != self._job:
            self._write(self.file, self._job)

    def counts_of(self, shard: InputShard) -> ScoreCounts | None:
        """`None` if the shard is not complete, or if its output has changed since."""
        output = self.out / shard.name
        if not (self._has(self._done(shard)) and self._has(output)):
            return None
        done = _read(self._done(shard), _COUNTS, f"Delete it, or name a new {option('out')}.")
        if done is None:
            return None
        counts = ScoreCounts(**{name: done[name] for name in _COUNTS})
        stamp = list(output.stamp())
        emptied = counts.kept and not stamp[0]  # All that a record with no stamp can show.
        if not emptied and done.get("output", stamp) == stamp:
            return counts
        log.warning(f"{output} has changed since it was written, so its shard is scored again.")
        return None

    def clear_drafts(self, shards: list[InputShard]) -> None:
        """Remove what a killed run left of these shards. Other drafts may be in use."""
        targets = {
            file
            for shard in shards
            for file in (self.out / shard.name, self.rejects(shard), self._done(shard))
        }
        for folder in {file.parent for file in targets}:
            for name in self._names(folder):
                if (target := target_of(name)) and folder / target in targets:
                    clear_draft(Path((folder / name).url))

    def confirm(self) -> None:
        """Call before a shard appears. Until the first does, another job can take the folder."""
        if not self._confirmed:
            found = self._read_job() or {}
            if any(found.get(key) != self._job[key] for key in ("model", "options", "threshold")):
                raise UserError(
                    f"Another job has started in {self.out}. Give every part the same model and "
                    f"options, or name a new {option('out')}."
                )
            self._confirmed = True

    def finish(self, shard: InputShard, counts: ScoreCounts) -> None:
        if not counts.rejected + counts.damaged and self._has(self.rejects(shard)):
            self.rejects(shard).remove()  # From before the shard was mended.
        done = asdict(counts)
        output = self.out / shard.name
        if output.exists():
            done["output"] = output.stamp()
        self._write(self._done(shard), done)

    def count_finished(self) -> int:
        """By every part, as of now."""
        self._listings.clear()
        return sum(self._has(self._done(shard)) for shard in self._shards)

    def rejects(self, shard: InputShard) -> Place:
        return self.out / REJECTED / f"{shard.name}.jsonl"

    def _done(self, shard: InputShard) -> Place:
        return self.out / RECORD / "done" / f"{shard.name}.json"

    def _load(self) -> None:
        """List the outputs and then read the record, as other parts write the record first."""
        self._listings: dict[Place, set[str]] = {}
        targets = [self.out / shard.name for shard in self._shards]
        targets += map(self.rejects, self._shards)
        taken = list(filter(self._has, targets))
        finished = self._names(self.out / RECORD / "done")
        self._earlier = self._read_job()
        if finished:
            self._compare()
        elif self._earlier and any(self._earlier.get(key) != self._job[key] for key in _GIVEN):
            self._earlier = None  # That job finished no shard, so it can be replaced.
        if taken and self._earlier is None:
            raise UserError(
                f"{taken[0]} exists, and is not from this job. Name a new {option('out')}."
            )
        if self._earlier:  # What that job found for itself holds for the rest of it.
            self._job = {**self._earlier, "inputs": self._job["inputs"]}

    def _read_job(self) -> Any:
        return _read(self.file, _JOB, f"Name a new {option('out')}.")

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
        return not in_both or scored or bool(self._job["options"]["keep_top"])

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
            if earlier["model"] != now["model"]:
                differences.append("another model")
            for name in _changed(earlier["options"], now["options"]):
                value = earlier["options"].get(name)
                shown = "none" if value in (None, [], "") else value
                differences.append(f"another {option(name)} ({shown})")
            changed = filter(self._affects_output, _changed(earlier["inputs"], now["inputs"]))
            for name in islice(changed, 3):
                differences.append(f"other input ({name} was added, removed or changed)")
        if differences:
            raise UserError(
                f"{self.out} holds a job that had {' and '.join(differences)}. Run that job's "
                f"command to carry on, or name a new {option('out')}."
            )


def _recorded(options: ScoreOptions) -> dict[str, Any]:
    """The options that shape the output.

    `on_error` may change: the shards that a stopped job completed had no bad rows.
    """
    names = "text_column", "keep_above", "keep_top", "keep", "prefix", "seed"
    recorded = {name: getattr(options, name) for name in names}
    labels = sorted(set(options.label))
    recorded["label"] = labels if len(labels) > 1 else next(iter(labels), None)
    if options.clean:
        recorded["clean"] = sorted(set(options.clean))
    if options.by_line:
        recorded["by_line"] = True
    return recorded | dict(options.dialect)


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name) != new.get(name)]


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            crc = crc32c(np.frombuffer(block, np.uint8), crc)
    return crc


def _read(file: Place, kinds: dict[str, Any], remedy: str) -> Any:
    """The file's fields, which must have these `kinds`, or `None` if there is no such file.

    Of a version that is unknown, only that number is returned.
    """
    if (source := file.read()) is None:
        return None
    with suppress(*PARSING_ERRORS, AttributeError):
        stored = json.loads(source)
        if stored.get("version", 0) > VERSION:
            return {"version": stored["version"]}
        if stored.keys() == kinds.keys():  # It has no checksum.
            stored = _from_version_1(stored)
        content = {key: value for key, value in stored.items() if key != "checksum"}
        has_kinds = all(isinstance(content[key], kind) for key, kind in kinds.items())
        if has_kinds and stored == _with_checksum(content):
            return content
    raise UserError(f"{file} is damaged. {remedy}")


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """A job's file or a finished shard's, in today's version. Raises `ValueError` for damage.

    Version 1 had no checksums, no stamps of its outputs and no regressions. Only the very same
    name clashed with a new field.
    """
    if "version" not in stored:
        return _with_checksum(stored)
    options = stored["options"]
    threshold = stored["threshold"]
    is_sound = -1 <= threshold <= 2 if options["keep_top"] else threshold == options["keep_above"]
    if stored["version"] != 1 or not is_sound:
        raise ValueError("not a record of version 1")
    return _with_checksum({**stored, "version": VERSION, "clash_in_any_case": False})


def _with_checksum(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "checksum": zlib.crc32(_spelled(content))}


def _spelled(content: dict[str, Any]) -> bytes:
    return json.dumps(content, sort_keys=True).encode()
