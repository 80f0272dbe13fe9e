"""A process's proof of life: a named lock on a connection of its own, which the server frees when it dies."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from manager.db.dialect import Dialect
from manager.db.session import Reader

Result = TypeVar("Result")

_PATIENCE_SECONDS = 3


class Presence:
    def __init__(self, dialect: Dialect, origin: str) -> None:
        self._dialect = dialect
        self._origin = origin
        self._connection: Any = None
        # Set while no connection can be made, so that requests need not each wait to find that out.
        self.outage: str | None = None

    def read(self, work: Callable[[Reader], Result]) -> Result:
        """Using the connection is also what keeps the server from closing it as idle."""
        if self._connection is None:
            self._connect()
        try:
            return work(Reader(self._connection, self._dialect))
        except self._dialect.errors:
            self.close()
            raise

    def is_alive(self, origin: str) -> bool:
        """Only within `read`."""
        return self._dialect.is_held_elsewhere(self._connection, _lock_of(origin))

    def _connect(self) -> None:
        try:
            self._connection = self._dialect.connect(_PATIENCE_SECONDS)
            self.outage = None
            self._dialect.hold_lock(self._connection, _lock_of(self._origin))
        except self._dialect.errors as error:
            self.outage = str(error) if self._dialect.is_cut_off(error) else None
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            with suppress(*self._dialect.errors):
                self._connection.close()
        self._connection = None


def _lock_of(origin: str) -> str:
    return f"cicd:alive:{origin}"
