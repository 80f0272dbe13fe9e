"""An environment has one deploy at a time, and each has a higher turn than the one before."""

import secrets
from contextlib import suppress
from dataclasses import dataclass

from manager.db.session import Duplicate, Transaction, columns
from manager.errors import Unavailable
from manager.tasks.store import Task


@dataclass(frozen=True)
class EnvironmentState:
    id: int
    owner: str
    last_turn: int


def take_turn(tx: Transaction, task: Task, environment: str) -> tuple[int, str]:
    """Returns the task's turn and the environment's owner mark. The turn is held until the task ends."""
    state = _lock_environment(tx, task.project_id, environment)
    if task.turn is not None:
        return task.turn, state.owner
    # Following the clock keeps turns rising even after the database is restored from a backup.
    turn = max(state.last_turn + 1, tx.now() // 1000)
    try:
        tx.update("task", task.id, turn=turn, deploying_environment_id=state.id)
    except Duplicate:
        raise Unavailable("environment_busy", f"Another task is deploying to {environment}.") from None
    tx.update("environment", state.id, last_turn=turn)
    return turn, state.owner


def _lock_environment(tx: Transaction, project_id: int, name: str) -> EnvironmentState:
    sql = f"SELECT {columns(EnvironmentState)} FROM environment WHERE project_id = ? AND name = ? FOR UPDATE"
    while not (state := tx.record(EnvironmentState, sql, project_id, name)):
        with suppress(Duplicate):
            tx.insert("environment", project_id=project_id, name=name, owner=secrets.token_hex(16))
    return state
