"""The one seam between our SQL and the two databases.

Statements use `?` for values, `NOW_MS()` for the database's clock and `FOR UPDATE` for row locks.
"""

import hashlib
import sqlite3
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pymysql
from gevent.lock import Semaphore
from pymysql.constants import CLIENT, ER, FIELD_TYPE
from pymysql.converters import conversions

from manager.config import MysqlAddress
from manager.threads import in_thread

LOCK_WAIT_SECONDS = 5


class Fault(Enum):
    DUPLICATE = auto()
    DEADLOCK = auto()  # the transaction may simply be run again
    ALREADY_DONE = auto()  # a table, column or index exists
    UNAVAILABLE = auto()
    BUG = auto()


class LockTimeout(Exception):
    pass


class Dialect(ABC):
    errors: tuple[type[Exception], ...]
    begin: str
    pool_size: int
    shared_between_processes: bool

    @abstractmethod
    def connect(self) -> Any: ...

    @abstractmethod
    def commit(self, connection: Any) -> None: ...

    @abstractmethod
    def translate(self, sql: str) -> str: ...

    @abstractmethod
    def classify(self, error: Exception) -> Fault: ...

    @abstractmethod
    def named_lock(self, connection: Any, name: str) -> AbstractContextManager[None]: ...


class Sqlite(Dialect):
    errors = (sqlite3.Error,)
    begin = "BEGIN IMMEDIATE"
    pool_size = 4
    shared_between_processes = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._locks: dict[str, Semaphore] = {}

    def connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():  # closing any other handle on the file would drop this process's locks
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(
            self._path, isolation_level=None, timeout=LOCK_WAIT_SECONDS, check_same_thread=False, cached_statements=512
        )
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.create_function("NOW_MS", 0, lambda: time.time_ns() // 1_000_000)
        return connection

    def commit(self, connection: Any) -> None:
        in_thread(connection.commit)  # it waits for the disk, for long when an artifact is being written too

    def translate(self, sql: str) -> str:
        return _to_sqlite(sql)

    def classify(self, error: Exception) -> Fault:
        text = str(error)  # error codes need Python 3.11
        if isinstance(error, sqlite3.IntegrityError):
            return Fault.DUPLICATE if text.startswith("UNIQUE") else Fault.BUG
        if text.endswith("already exists") or text.startswith("duplicate column"):
            return Fault.ALREADY_DONE
        outages = ("locked", "disk", "unable to open", "readonly", "not a database")
        return Fault.UNAVAILABLE if any(sign in text for sign in outages) else Fault.BUG

    @contextmanager
    def named_lock(self, connection: Any, name: str) -> Iterator[None]:
        lock = self._locks.setdefault(name, Semaphore())
        if not lock.acquire(timeout=LOCK_WAIT_SECONDS):
            raise LockTimeout(name)
        try:
            yield
        finally:
            lock.release()


@lru_cache(maxsize=1024)
def _to_sqlite(sql: str) -> str:
    # Without AUTOINCREMENT, SQLite would reuse the highest deleted id.
    sql = sql.replace("BIGINT PRIMARY KEY AUTO_INCREMENT", "INTEGER PRIMARY KEY AUTOINCREMENT")
    return sql.replace(" FOR UPDATE", "")


class _MysqlConnection(pymysql.Connection):
    def _create_ssl_ctx(self, sslp: Any) -> ssl.SSLContext:
        return _shared_tls_context()


@cache
def _shared_tls_context() -> ssl.SSLContext:
    """TLS if the server offers it, as PyMySQL's default has it, without building a context per connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class Mysql(Dialect):
    errors = (pymysql.Error,)
    begin = "BEGIN"
    pool_size = 10
    shared_between_processes = True

    def __init__(self, address: MysqlAddress, session_timeout_seconds: int) -> None:
        self._address = address
        self._timeout = session_timeout_seconds

    def connect(self) -> Any:
        connection = _MysqlConnection(
            host=self._address.host,
            port=self._address.port,
            user=self._address.user,
            password=self._address.password.encode(),
            database=self._address.database,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.FOUND_ROWS,  # an update to the same values still counts as a match
            conv=conversions | {FIELD_TYPE.NEWDECIMAL: int},  # SUM; we store no fractions
            connect_timeout=3,
            read_timeout=self._timeout,
            write_timeout=self._timeout,
        )
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            # The idle timeout frees the row locks of a process that froze inside a transaction.
            cursor.execute(
                "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,ONLY_FULL_GROUP_BY,NO_ENGINE_SUBSTITUTION',"
                " wait_timeout = %s, innodb_lock_wait_timeout = %s",
                (self._timeout, LOCK_WAIT_SECONDS),
            )
        return connection

    def commit(self, connection: Any) -> None:
        connection.commit()

    def translate(self, sql: str) -> str:
        return _to_mysql(sql)

    def classify(self, error: Exception) -> Fault:
        code = error.args[0] if error.args else 0
        if code == ER.DUP_ENTRY:
            return Fault.DUPLICATE
        if code == ER.LOCK_DEADLOCK:
            return Fault.DEADLOCK
        if code in (ER.TABLE_EXISTS_ERROR, ER.DUP_FIELDNAME, ER.DUP_KEYNAME):
            return Fault.ALREADY_DONE
        outages = pymysql.OperationalError | pymysql.InterfaceError | pymysql.InternalError
        return Fault.UNAVAILABLE if isinstance(error, outages) else Fault.BUG

    @contextmanager
    def named_lock(self, connection: Any, name: str) -> Iterator[None]:
        # Lock names are shared by all databases of a server, and MySQL allows 64 characters.
        scoped = hashlib.sha256(f"{self._address.database}:{name}".encode()).hexdigest()
        cursor = connection.cursor()
        try:
            cursor.execute("SELECT GET_LOCK(%s, %s)", (scoped, LOCK_WAIT_SECONDS))
            if cursor.fetchone()[0] != 1:
                raise LockTimeout(name)
            yield
        finally:
            with suppress(pymysql.Error):  # a lost connection has lost its lock too
                cursor.execute("SELECT RELEASE_LOCK(%s)", (scoped,))


@lru_cache(maxsize=1024)
def _to_mysql(sql: str) -> str:
    sql = sql.replace("NOW_MS()", "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)")
    return sql.replace("%", "%%").replace("?", "%s")
