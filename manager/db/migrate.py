"""Applies the numbered files in sql/. MySQL cannot roll DDL back, so each statement is safe to repeat."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files

from manager.db.database import Database, DatabaseUnavailable
from manager.db.dialect import Fault, LockTimeout
from manager.db.schema import Schema, schema_of
from manager.db.session import NOW
from shared.errors import SetupError

LEDGER = "schema_migration"
UNFINISHED_RESTORE = "unfinished_restore"  # a table that exists from a restore's first step to its last
_WAIT_FOR_OTHER_SECONDS = 600


@dataclass(frozen=True)
class Migration:
    version: int
    name: str
    statements: list[str]


def load_migrations() -> list[Migration]:
    migrations = []
    for file in files("manager.migrations").iterdir():
        if file.name.endswith(".sql"):
            script = re.sub(r"(?m)^\s*--.*\n", "", file.read_text(encoding="utf-8"))
            statements = [statement.strip() for statement in script.split(";\n") if statement.strip()]
            migrations.append(Migration(int(file.name.partition("_")[0]), file.name, statements))
    return sorted(migrations, key=lambda migration: migration.version)


def migrate(db: Database) -> list[str]:
    """Returns the names of the files that it applied."""
    with exclusively(db) as schema:
        _refuse_unfinished_restore(schema)
        return apply_missing(schema)


@contextmanager
def exclusively(db: Database) -> Iterator[Schema]:
    """Inside, no other process migrates or restores."""
    deadline = time.monotonic() + _WAIT_FOR_OTHER_SECONDS
    with db.connection() as connection, ExitStack() as stack:
        while time.monotonic() < deadline:
            with suppress(LockTimeout):
                stack.enter_context(db.dialect.named_lock(connection, "cicd:migrate"))
                break
        else:
            raise DatabaseUnavailable("another instance has been migrating or restoring it for too long")
        with db.dialect.patiently(connection):
            yield schema_of(connection, db.dialect)


def _refuse_unfinished_restore(schema: Schema) -> None:
    if UNFINISHED_RESTORE in schema.tables():
        raise SetupError(
            "A restore into this database has not finished. If it was interrupted, run `cicd-manager restore` again."
        )


def applied_versions(schema: Schema) -> list[int]:
    _refuse_unfinished_restore(schema)
    return _read_ledger(schema) if LEDGER in schema.tables() else []


def _read_ledger(schema: Schema) -> list[int]:
    return schema.session.column(f"SELECT version FROM {LEDGER} ORDER BY version")


def apply_missing(schema: Schema, only: Collection[int] | None = None) -> list[str]:
    """`only` makes the schema of an earlier release."""
    session, dialect = schema.session, schema.dialect
    session.execute(f"CREATE TABLE IF NOT EXISTS {LEDGER} (version INT PRIMARY KEY, applied_at BIGINT NOT NULL)")
    applied = _read_ledger(schema)
    wanted = [migration for migration in load_migrations() if only is None or migration.version in only]
    missing = [migration for migration in wanted if migration.version not in applied]
    for migration in missing:
        for statement in migration.statements:
            try:
                session.execute(statement)
            except dialect.errors as error:
                if dialect.classify(error) is not Fault.ALREADY_DONE:
                    raise
        session.insert(LEDGER, version=migration.version, applied_at=NOW)
    return [migration.name for migration in missing]
