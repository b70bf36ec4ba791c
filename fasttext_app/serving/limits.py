"""What one request may hold, and what all of them together may."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException

from fasttext_app.errors import UserError
from fasttext_app.serving.schemas import MAX_BODY_BYTES, MAX_TEXTS

MAX_REQUESTS = 512  # Being received, waiting, being worked on or being answered.
MAX_BYTES_IN = 128 * 2**20
MAX_BYTES_OUT = 64 * 2**20
SMALL_BYTES = 2**16  # A body or an answer up to this size counts only as a request.
RETRY_SECONDS = 1
READING_SECONDS = 3.0  # How long work waits, once unread answers have reached their limit.
MAX_FIELDS = 100  # In a body, known or not.
_MAX_VALUES = MAX_TEXTS + MAX_FIELDS
_MAX_QUOTES = 4 * (_MAX_VALUES + MAX_FIELDS)


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send less at a time.")


def check_value_count(body: bytearray, has_rows: bool) -> None:
    """Refuse JSON with far more values than any request has, by counting its punctuation.

    The parser would hold the GIL, and take up to a kilobyte for each, before it refused them.
    Only a model that reads several columns `has_rows`, whose cells count as values.
    """
    unescaped = bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"")
    pieces = unescaped.split(b'"', _MAX_QUOTES)
    outside_strings = b"".join(pieces[::2])
    if not has_rows and outside_strings.count(b":") > MAX_FIELDS:
        raise UserError(f"body: It has over {MAX_FIELDS} fields. Send only the documented ones.")
    if sum(map(outside_strings.count, b",[{")) > _MAX_VALUES:
        unit = "rows and cells" if has_rows else "texts"
        raise UserError(f"body: It has too many values. Send at most {MAX_TEXTS} {unit} at a time.")


class Quota:
    """A limit for all requests together. Past it, a request is told to try again.

    The last share may pass the limit, so that even the largest is served in its turn.
    """

    def __init__(self, limit: int, unit: str, exempt: int = 0) -> None:
        self._limit = limit
        self._unit = unit
        self._exempt = exempt  # A share up to this size is not counted.
        self._held = 0
        self._filled_at = 0.0
        self._changed = threading.Condition()

    def check(self, patience: float = 0) -> None:
        """Raise a 503 if it is full, and still is `patience` seconds after it filled."""
        with self._changed:
            seconds = self._filled_at + patience - time.monotonic()
            if not self._changed.wait_for(lambda: self._held < self._limit, max(seconds, 0)):
                reason = f"The server is busy with {self._limit:,} {self._unit}. Try again shortly."
                raise HTTPException(503, reason, {"Retry-After": str(RETRY_SECONDS)})

    @contextmanager
    def share(self, amount: int, checked: bool = False) -> Iterator[None]:
        if amount <= self._exempt:
            yield
            return
        if not checked:
            self.check()
        self._add(amount)
        try:
            yield
        finally:
            self._add(-amount)

    def _add(self, amount: int) -> None:
        with self._changed:
            if self._held < self._limit <= self._held + amount:
                self._filled_at = time.monotonic()
            self._held += amount
            self._changed.notify_all()


class Quotas:
    def __init__(self) -> None:
        self.requests = Quota(MAX_REQUESTS, "requests")
        self.bytes_in = Quota(MAX_BYTES_IN, "bytes of requests", SMALL_BYTES)
        self.bytes_out = Quota(MAX_BYTES_OUT, "bytes of unread answers", SMALL_BYTES)
