from dataclasses import dataclass

from manager.db.references import matching
from manager.db.session import Reader, Transaction, columns, marks
from manager.errors import NotFound


@dataclass(frozen=True)
class Target:
    id: int
    name: str
    mode: str
    node_id: int
    created_at: int


_SELECT = f"SELECT {columns(Target)} FROM target_server"


def find_target(db: Reader, reference: str | int, lock: bool = False) -> Target | None:
    condition, value = matching(reference)
    return db.record(Target, f"{_SELECT} WHERE {condition}{' FOR UPDATE' * lock}", value)


def get_target(db: Reader, reference: str | int, lock: bool = False) -> Target:
    if target := find_target(db, reference, lock):
        return target
    raise NotFound(f"There is no target {str(reference)[:100]!r}. GET /api/targets lists them.")


def list_targets(db: Reader, limit: int, offset: int) -> list[Target]:
    return db.records(Target, f"{_SELECT} ORDER BY id LIMIT ? OFFSET ?", limit, offset)


def count_targets(db: Reader) -> int:
    return int(db.value("SELECT COUNT(*) FROM target_server"))


def target_names(db: Reader, target_ids: set[int]) -> dict[int, str]:
    if not target_ids:
        return {}
    rows = db.rows(f"SELECT id, name FROM target_server WHERE id IN ({marks(target_ids)})", *target_ids)
    return {row["id"]: row["name"] for row in rows}


def projects_using(db: Reader, target_id: int) -> list[str]:
    return db.column(
        "SELECT name FROM project JOIN project_target ON project_id = id WHERE target_id = ? ORDER BY name LIMIT 20",
        target_id,
    )


def delete_target(tx: Transaction, target_id: int) -> None:
    tx.execute("DELETE FROM target_server WHERE id = ?", target_id)
