"""The pool and transactions, the same on SQLite and MySQL."""

import logging
import random
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import gevent
from dbutils.pooled_db import PooledDB
from gevent.lock import Semaphore

from manager.config import MysqlAddress
from manager.db.dialect import LOCK_WAIT_SECONDS, Dialect, Fault, Mysql, Sqlite
from manager.db.session import NOW, Reader, Transaction
from manager.db.wakeups import DISPATCH, Wakeups
from manager.errors import Unavailable

log = logging.getLogger(__name__)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DEADLOCK_ATTEMPTS = 8


class DatabaseUnavailable(Unavailable):
    """`cause` may name hosts and paths, so it is for the log and not for the caller."""

    def __init__(self, cause: str) -> None:
        super().__init__("database_unavailable", "The manager's database is not available. Try again shortly.")
        self.cause = cause


class _Deadlock(DatabaseUnavailable):
    pass


class Database:
    def __init__(self, address: Path | MysqlAddress, session_timeout_seconds: int = 30) -> None:
        self.dialect: Dialect = (
            Sqlite(address) if isinstance(address, Path) else Mysql(address, session_timeout_seconds)
        )
        self.wakeups = Wakeups()
        self.origin = secrets.token_hex(8)
        self._pool = PooledDB(
            self.dialect.connect,
            failures=self.dialect.errors,
            # By default DBUtils reconnects and repeats a failed statement, which can commit half a transaction.
            isfatal=lambda error: False,
            # With a reset, a killed greenlet leaks its slot.
            reset=False,
            ping=1 if self.dialect.shared_between_processes else 0,
        )
        # First come, first served, which the pool's own lock is not.
        self._slots = Semaphore(self.dialect.pool_size)
        # SQLite waits for its lock without yielding, so a second writer would freeze the whole process.
        self._writers = None if self.dialect.shared_between_processes else Semaphore()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def connection(self) -> Iterator[Any]:
        with _waiting_for(self._slots, "all connections are busy"):
            try:
                with self._pool.connection() as pooled:
                    try:
                        yield pooled.dbapi_connection
                    except BaseException as error:
                        if not isinstance(error, Exception) and self.dialect.shared_between_processes:
                            with suppress(Exception):  # killed in mid-statement: its reply must not be the next one's
                                pooled.dbapi_connection.close()
                        raise
            except self.dialect.errors as error:
                fault = self.dialect.classify(error)
                if fault is Fault.DEADLOCK:
                    raise _Deadlock(str(error)) from error
                if fault is Fault.UNAVAILABLE:
                    raise DatabaseUnavailable(str(error)) from error
                raise

    def read(
        self,
        work: Callable[Concatenate[Reader, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        with self.connection() as connection:
            return work(Reader(connection, self.dialect), *args, **kwargs)

    def write(
        self,
        work: Callable[Concatenate[Transaction, Arguments], Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Runs `work` in a transaction. It may be run again after a deadlock, so it must do no other I/O."""
        for attempt in range(1, _DEADLOCK_ATTEMPTS):
            try:
                return self._transact(lambda tx: work(tx, *args, **kwargs))
            except _Deadlock:
                gevent.sleep(random.uniform(0, 0.005 * attempt))
        return self._transact(lambda tx: work(tx, *args, **kwargs))

    def _transact(self, work: Callable[[Transaction], Result]) -> Result:
        with ExitStack() as stack:
            if self._writers is not None:
                stack.enter_context(_waiting_for(self._writers, "another write is taking too long"))
            connection = stack.enter_context(self.connection())
            tx = Transaction(connection, self.dialect)
            tx.execute(self.dialect.begin)
            try:
                result = work(tx)
                if self.dialect.shared_between_processes and (topics := tx.topics - {DISPATCH}):
                    tx.insert("wake_event", origin=self.origin, topics=" ".join(topics), created_at=NOW)
                self.dialect.commit(connection)
            except BaseException:
                with suppress(*self.dialect.errors):  # a lost connection has rolled back by itself
                    tx.execute("ROLLBACK")
                raise
        self.wakeups.wake(tx.topics)
        return result


@contextmanager
def _waiting_for(semaphore: Semaphore, cause: str) -> Iterator[None]:
    if not semaphore.acquire(timeout=2 * LOCK_WAIT_SECONDS):
        raise DatabaseUnavailable(cause)
    try:
        yield
    finally:
        semaphore.release()
