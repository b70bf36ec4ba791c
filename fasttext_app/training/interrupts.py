"""Putting off Ctrl-C and SIGTERM until a run can be saved."""

import signal
import threading
from typing import Any


class Interrupts:
    """While it is entered, a signal is only noted, in `caught`. A second Ctrl-C is not put off."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted and threading.current_thread() is threading.main_thread()
        self._usual: dict[int, Any] = {}
        self.caught = 0

    def __enter__(self) -> "Interrupts":
        for number in (signal.SIGINT, signal.SIGTERM) if self._wanted else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._usual[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        while self._usual:
            signal.signal(*self._usual.popitem())
        caught, self.caught = self.caught, 0
        if caught and not failure:
            signal.raise_signal(caught)

    def deliver(self, number: int) -> None:
        """Let a signal do what it would have done. If that is nothing, go on putting them off."""
        self.caught = number
        self.__exit__(None)
        self.__enter__()

    def _note(self, number: int, _: object) -> None:
        self.caught = number
        if number == signal.SIGINT:
            signal.signal(number, self._usual[number])
