"""Progress of a file on its way to or from the manager."""

import time
from collections.abc import Callable

from shared.units import MEGABYTE, format_bytes, format_duration

BLOCK_BYTES = MEGABYTE
REPORT_SECONDS = 1
LOG_SECONDS = 3


class TransferProgress:
    def __init__(
        self,
        action: str,
        total: int,
        say: Callable[[str], None],
        report: Callable[[str, float], None] = lambda message, fraction: None,
    ) -> None:
        self._action = action
        self._total = total
        self._say = say
        self._report = report
        self._started = self._reported = self._logged = time.monotonic()

    def advance_to(self, done: int) -> None:
        now = time.monotonic()
        if now - self._reported < REPORT_SECONDS:
            return
        self._reported = now
        fraction = done / self._total
        amount = f"{format_bytes(done)} of {format_bytes(self._total)} ({fraction:.0%})"
        message = f"{self._action}: {amount}, {format_bytes(done / (now - self._started))}/s"
        self._report(message, fraction)
        if now - self._logged >= LOG_SECONDS:
            self._logged = now
            self._say(message)

    def finish(self) -> None:
        elapsed = format_duration(time.monotonic() - self._started)
        self._say(f"{self._action}: {format_bytes(self._total)} in {elapsed}")
