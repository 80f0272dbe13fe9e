"""Straight access to a site's database."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pymysql

from manager.config import ManagerConfig, load_manager_config
from tests.support.site import Site


def config_of(site: Site) -> ManagerConfig:
    return load_manager_config(site.manager.folder / "config.yaml")


class Sql:
    """It has no time limits, which the manager's own connections have."""

    def __init__(self, site: Site) -> None:
        address = config_of(site).database.url
        self.is_sqlite = isinstance(address, Path)
        if isinstance(address, Path):
            self._connection: Any = sqlite3.connect(address, timeout=60)
        else:
            where = {"host": address.host, "port": address.port, "database": address.database}
            self._connection = pymysql.connect(**where, user=address.user, ssl_disabled=True)
        self._cursor = self._connection.cursor()

    def close(self) -> None:
        self._connection.close()

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        self._cursor.execute(statement)
        rows = list(self._cursor.fetchall())
        self._connection.commit()
        return rows

    def insert(self, table: str, width: int, rows: Iterable[Sequence[object]]) -> None:
        marks = ", ".join(["?" if self.is_sqlite else "%s"] * width)
        self._cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        self._connection.commit()

    def insert_from(self, table: str, source: str, /, **expressions: object) -> None:
        values = ", ".join(map(str, expressions.values()))
        self.run(f"INSERT INTO {table} ({', '.join(expressions)}) SELECT {values} FROM {source}")

    def copy(self, table: str, source: str, /, **changes: object) -> None:
        """Copies the rows that `source` calls `model`, with whatever columns the table has by now."""
        self.run(f"SELECT * FROM {table} LIMIT 0")
        same = {name: f"model.{name}" for name, *_ in self._cursor.description if name != "id"}
        self.insert_from(table, source, **same | changes)
