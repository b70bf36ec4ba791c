"""What a scoring job keeps in its output folder, so that the same job can carry on."""

import glob
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.files import replacing
from fasttext_app.native.crc import crc32c
from fasttext_app.scoring.plan import RECORD, REJECTED, Options, Shard

VERSION = 1


@dataclass
class Counts:
    kept: int = 0
    dropped: int = 0
    rejected: int = 0  # Malformed rows.
    damaged: int = 0  # Shards that could not be read to the end.

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            **{name: count + getattr(other, name) for name, count in asdict(self).items()}
        )


class JobRecord:
    """Refuses a folder that holds another job's output, or files that this job would replace."""

    def __init__(self, out: Path, model: Path, shards: list[Shard], options: Options) -> None:
        self._out, self._path = out, out / RECORD / "job.json"
        # A run that stopped at a bad row may carry on with `skip`: its whole shards had none.
        settings = {name: value for name, value in asdict(options).items() if name != "on_error"}
        inputs = {str(s.name): [s.size, s.source.stat().st_mtime_ns] for s in shards}
        job = {"version": VERSION, "model": _checksum(model), "options": settings, "inputs": inputs}
        self._job = json.loads(json.dumps(job))
        self._earlier = _read(self._path)
        if any((out / RECORD / "done").rglob("*.json")):
            self._compare()
        elif self._earlier and any(self._earlier.get(key) != self._job[key] for key in self._job):
            self._earlier = None  # It finished nothing, so nothing of it matters.
        for target in (out / REJECTED, *(out / shard.name for shard in shards)):
            if self._earlier is None and target.exists():
                raise UserError(f"{target} exists, and is not from this job. Name a new --out.")

    @property
    def started(self) -> bool:
        return self._earlier is not None

    @property
    def threshold(self) -> float | None:
        return self._earlier and self._earlier["threshold"]

    def start(self, threshold: float | None) -> None:
        self._earlier = {**self._job, "threshold": threshold}
        _write(self._path, self._earlier)

    def counts_of(self, shard: Shard) -> Counts | None:
        """`None` if the shard is not complete, after clearing what a killed run left of it."""
        target, counts = self._out / shard.name, _read(self._done(shard))
        if counts is not None and target.exists():
            return Counts(**counts)
        for folder in (target.parent, (self._out / REJECTED / shard.name).parent):
            for draft in folder.glob(f".{glob.escape(target.name)}.*.partial"):
                draft.unlink()
        return None

    def finish(self, shard: Shard, counts: Counts) -> None:
        _write(self._done(shard), asdict(counts))

    def _done(self, shard: Shard) -> Path:
        return self._out / RECORD / "done" / f"{shard.name}.json"

    def _matters(self, name: str) -> bool:
        """A shard that has had no effect on the output yet may be mended."""
        in_both = all(name in job["inputs"] for job in (self._earlier, self._job))
        scored = (self._out / name).exists()
        return not in_both or scored or bool(self._job["options"]["keep_top"])

    def _compare(self) -> None:
        earlier, now = self._earlier or {}, self._job
        differences = []
        if earlier.get("version") != VERSION:
            differences.append("another version of fasttext-app")
        else:
            differences += ["another model"] * (earlier["model"] != now["model"])
            for name in _changed(earlier["options"], now["options"]):
                differences.append(f"another --{name.replace('_', '-')}")
            for name in [*filter(self._matters, _changed(earlier["inputs"], now["inputs"]))][:3]:
                differences.append(f"other input ({name} was added, removed or changed)")
        if differences:
            raise UserError(
                f"{self._out} holds a job that had {' and '.join(differences)}. Run that job's "
                "command to carry on, or name a new --out."
            )


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name) != new.get(name)]


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            crc = crc32c(np.frombuffer(block, np.uint8), crc)
    return crc


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UserError(f"{path} is damaged. Delete it, or name a new --out.") from error


def _write(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, sort_keys=True) + "\n")
