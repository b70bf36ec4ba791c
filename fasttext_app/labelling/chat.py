"""Requests to one chat server that speaks OpenAI's protocol."""

import json
import os
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fasttext_app.errors import PARSING_ERRORS, UserError, option, printable, require

OPENAI_HOST = "api.openai.com"
TIMEOUT_SECONDS = 300
FIRST_WAIT_SECONDS = 0.5  # It doubles with each try, unless the server names a time.
MAX_WAIT_SECONDS = 600
TRIES = 4
RATE_LIMITED_TRIES = 10
# The client reads other headers from the environment, where they were meant for OpenAI.
_HEADERS = ("host", "accept", "accept-encoding", "content-length", "content-type", "user-agent")
_CLIENT_HEADERS = ("x-stainless-raw-response",)  # The client reads this one back.
_OPENAI_HEADERS = ("openai-organization", "openai-project")


class Reply(NamedTuple):
    content: str = ""
    failure: str = ""  # Why `content` is no answer, as in "3 were ...".
    tokens_in: int = 0
    tokens_out: int = 0


class ChatServer:
    """Threads may share it. When one is told to wait, all do.

    Args:
        url: What stands before `/chat/completions`.
        model: The server's name for the model.
        key_variable: The environment variable that holds the key.
    """

    def __init__(self, url: str, model: str, key_variable: str | None) -> None:
        self._openai = require("openai", option("llm"), extra="openai")
        self.url = _checked_url(url)
        self.model = model
        address = urlsplit(self.url)
        is_openai = address.scheme == "https" and address.hostname == OPENAI_HOST
        self._key = _key_in(key_variable or ("OPENAI_API_KEY" if is_openai else None))
        self._headers = _HEADERS + _OPENAI_HEADERS if is_openai else _HEADERS
        self._sampling: dict[str, Any] = {"temperature": 0}
        self._resume_at = 0.0
        self._stopped = threading.Event()
        # A redirect, or a proxy for plain HTTP, would show the texts to another machine.
        http = self._openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=address.scheme == "https",
            event_hooks={"request": [self._set_headers]},
        )
        self._client = self._openai.OpenAI(
            base_url=self.url,
            api_key="unused",
            http_client=http,
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
        )

    def stop(self) -> None:
        """Send nothing more. Requests that have been sent may finish."""
        self._stopped.set()

    def close(self) -> None:
        self._client.close()

    def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Reply:
        """Raises `UserError` for a fault that every other request would meet too."""
        tries = 0
        while not self._stopped.wait(max(0, self._resume_at - time.monotonic())):
            if time.monotonic() < self._resume_at:  # Another thread has put it off further.
                continue
            tries += 1
            try:
                return _reply_in(self._post(messages, schema))
            except self._openai.APIConnectionError as error:
                if tries >= TRIES:
                    raise self._fatal(
                        f"does not answer ({self._quoted(error.__cause__ or error)})",
                        f"Check {option('llm')}, and that the server is running",
                    ) from None
                self._wait(None, tries)
            except self._openai.APIStatusError as error:
                if reply := self._after_status(error, tries):
                    return reply
        return Reply(failure="not sent")

    def _post(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> bytes:
        described = {"name": "answer", "strict": True, "schema": schema}
        return self._client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=messages,
            response_format={"type": "json_schema", "json_schema": described},
            **self._sampling,
        ).content

    def _after_status(self, error: Any, tries: int) -> Reply | None:
        """`None` to try again."""
        status = error.status_code
        message = error.message.removeprefix(f"Error code: {status} - ")
        said = f"HTTP {status}: {self._quoted(message)}"
        is_rate_limited = status == 429 and error.code != "insufficient_quota"
        is_passing = status in (408, 409) or status >= 500
        if (is_rate_limited and tries < RATE_LIMITED_TRIES) or (is_passing and tries < TRIES):
            self._wait(error.response.headers.get("retry-after"), tries)
            return None
        if status == 400 and error.param == "temperature" and tries == 1:
            self._sampling = {}  # Reasoning models take none.
            return None
        if is_passing or status in (400, 413, 422):  # The fault may be this one text's.
            return Reply(said, "rejected by the server")
        if status < 400:
            problem = "redirects elsewhere, and texts go only to the address that you name"
            raise self._fatal(problem, f"Give {option('llm')} the final address")
        if status in (401, 403):
            remedy = f"Put a valid key in a variable, and name that with {option('llm_key_env')}"
        elif status in (402, 429):
            remedy = "Check the account's limits"
        else:
            remedy = f"Check {option('llm_model')}, and {option('llm')}, which usually ends in /v1"
        raise self._fatal(f"answers {said}", remedy)

    def _wait(self, retry_after: str | None, tries: int) -> None:
        seconds = _seconds_in(retry_after)
        if seconds is None:
            seconds = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), 60)
        if seconds > MAX_WAIT_SECONDS:
            raise self._fatal(f"asks for a wait of {seconds:,.0f} seconds", "Wait that long")
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def _set_headers(self, request: Any) -> None:
        for name in set(request.headers) - {*self._headers, *_CLIENT_HEADERS}:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _fatal(self, problem: str, remedy: str) -> UserError:
        self.stop()
        return UserError(
            f"The server at {self.url} {problem}. {remedy}, then run this again. The answers so "
            "far are cached."
        )

    def without_key(self, text: str) -> str:
        """The text with the API key hidden.

        A server may repeat the key in what it says.
        """
        return text.replace(self._key, "[key]") if self._key else text

    def _quoted(self, message: object) -> str:
        return printable(self.without_key(str(message)))[:300].rstrip(".")


def _checked_url(url: str) -> str:
    """Check the server's address.

    The message leaves the address out, as it may hold a password.
    """
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = parts.username is None and not (parts.query or parts.fragment)
        is_whole = parts.hostname and parts.port != 0 and url.isprintable()
        if parts.scheme in ("http", "https") and is_whole and is_plain:
            return url.rstrip("/").removesuffix("/chat/completions")
    raise UserError(
        f"{option('llm')} must be an address such as http://localhost:8080/v1, with no password "
        f"or query. For a key, name its variable with {option('llm_key_env')}."
    )


def _key_in(variable: str | None) -> str:
    """Read the API key from an environment variable.

    The message leaves the name out, as it may be a key that was given by mistake.
    """
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise UserError(
            f"The key's environment variable is not set to a key. {option('llm_key_env')} takes "
            "that variable's name. For OpenAI's own server, the default is OPENAI_API_KEY."
        )
    return key


def _seconds_in(retry_after: str | None) -> float | None:
    """The wait that a `Retry-After` header asks for.

    The header is a number of seconds, or a date.
    """
    if retry_after is None:
        return None
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None


def _reply_in(body: bytes) -> Reply:
    try:
        completion = json.loads(body)
        usage = completion.get("usage") or {}
        tokens = [int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens")]
        choice = completion["choices"][0]
        message = choice["message"]
        reason = choice.get("finish_reason")
        if message.get("refusal") or reason == "content_filter":
            return Reply(str(message.get("refusal") or ""), "refused", *tokens)
        return Reply(
            str(message["content"] or ""), "cut off" if reason == "length" else "", *tokens
        )
    except (*PARSING_ERRORS, AttributeError):
        return Reply(body.decode(errors="replace"), "not a chat completion")
