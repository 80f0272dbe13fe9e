"""Applies the numbered files in sql/. MySQL cannot roll DDL back, so each statement is safe to repeat."""

import re
import time
from dataclasses import dataclass
from importlib.resources import files

from manager.db.database import Database, DatabaseUnavailable
from manager.db.dialect import Dialect, Fault, LockTimeout
from manager.db.session import NOW, Transaction

_WAIT_FOR_OTHER_SECONDS = 600
_LEDGER = "CREATE TABLE IF NOT EXISTS schema_migration (version INT PRIMARY KEY, applied_at BIGINT NOT NULL)"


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
    deadline = time.monotonic() + _WAIT_FOR_OTHER_SECONDS
    while time.monotonic() < deadline:
        try:
            with db.connection() as connection, db.dialect.named_lock(connection, "cicd:migrate"):
                return _apply_missing(Transaction(connection, db.dialect), db.dialect)
        except LockTimeout:
            continue
    raise DatabaseUnavailable("another instance has been migrating it for too long")


def _apply_missing(session: Transaction, dialect: Dialect) -> list[str]:
    session.execute(_LEDGER)
    applied = session.column("SELECT version FROM schema_migration")
    missing = [migration for migration in load_migrations() if migration.version not in applied]
    for migration in missing:
        for statement in migration.statements:
            try:
                session.execute(statement)
            except dialect.errors as error:
                if dialect.classify(error) is not Fault.ALREADY_DONE:
                    raise
        session.insert("schema_migration", version=migration.version, applied_at=NOW)
    return [migration.name for migration in missing]
