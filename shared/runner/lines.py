"""Turns a program's raw output into whole, readable lines. It works on blocks, never line by line."""

import time
from collections.abc import Callable

CUT_MARK = " [line cut]"
PROGRESS_SECONDS = 3


class LineSplitter:
    """Bad bytes are replaced, long lines are cut, and `\\r` overwrites the line as on a terminal."""

    def __init__(self, emit: Callable[[str], None], max_line_bytes: int) -> None:
        self._emit = emit
        self._limit = max_line_bytes
        self._partial = b""
        self._show_progress_at = time.monotonic() + PROGRESS_SECONDS

    def feed(self, data: bytes) -> None:
        whole, newline, partial = (self._partial + data).rpartition(b"\n")
        if newline:
            self._emit_lines(whole + newline)
        visible = partial.rstrip(b"\r")
        _, overwritten, current = visible.rpartition(b"\r")
        # One byte past the limit is enough to know that the line was too long.
        self._partial = current[: self._limit + 1] + partial[len(visible) :][:1]
        if overwritten and time.monotonic() > self._show_progress_at:
            self._show_progress_at = time.monotonic() + PROGRESS_SECONDS
            self._emit_lines(visible[: -len(current)] + b"\n")

    def close(self) -> None:
        if self._partial.strip(b"\r"):
            self._emit_lines(self._partial + b"\n")
        self._partial = b""

    def _emit_lines(self, data: bytes) -> None:
        if b"\r" in data:
            data = b"\n".join(line.rstrip(b"\r").rpartition(b"\r")[2] for line in data.split(b"\n"))
        if len(data) > self._limit and max(map(len, lines := data.split(b"\n"))) > self._limit:
            data = b"\n".join(map(self._cut, lines))
        self._emit(data.decode(errors="replace").replace("\0", "\ufffd"))

    def _cut(self, line: bytes) -> bytes:
        if len(line) <= self._limit:
            return line
        end = self._limit
        while end > self._limit - 3 and line[end] & 0xC0 == 0x80:  # inside a UTF-8 character
            end -= 1
        return line[:end] + CUT_MARK.encode()
