"""Creating, changing and deleting runners."""

import json
from typing import Any

from manager.db.references import name_taken
from manager.db.session import NOW, Duplicate, Reader, Transaction
from manager.db.wakeups import DISPATCH, runner_topic
from manager.errors import Conflict
from manager.runners import store
from manager.runners.identity import new_token
from manager.runners.store import Runner
from manager.web.replies import rfc3339
from shared.models import Capacity, Document, Labels, Name
from shared.protocol import RunnerKind
from shared.validation import Invalid

DESCRIBED = ("hostname", "ip", "os", "arch", "version", "workspaceRoot", "gitKeyRoot", "config")
READ_ONLY = (
    *DESCRIBED,
    "id",
    "kind",
    "status",
    "runningTasks",
    "sandbox",
    "declining",
    "refusedReports",
    "lastHeartbeatAt",
    "createdAt",
)


class NewRunner(Document):
    name: Name
    labels: Labels = []
    capacity: Capacity = 1


class RunnerChanges(Document):
    name: Name | None = None
    labels: Labels | None = None
    capacity: Capacity | None = None
    enabled: bool | None = None


def create_runner(tx: Transaction, kind: RunnerKind, new: NewRunner) -> tuple[int, str]:
    """Returns its id and its token."""
    _check_capacity(kind, new.capacity)
    token, token_hash = new_token()
    labels = json.dumps(new.labels)
    try:
        values = {"name": new.name, "labels": labels, "capacity": new.capacity, "token_hash": token_hash}
        return tx.insert("agent", kind=kind, created_at=NOW, **values), token
    except Duplicate:
        raise name_taken(kind, new.name) from None


def change_runner(tx: Transaction, kind: RunnerKind, reference: str, changes: RunnerChanges) -> int:
    runner = store.get_runner(tx, kind, reference, lock=True)
    _check_capacity(kind, changes.capacity)
    values = changes.model_dump(exclude_none=True)
    if changes.labels is not None:
        values["labels"] = json.dumps(changes.labels)
    if changes.enabled is False:
        values["online_at"] = None
    try:
        tx.update("agent", runner.id, **values)
    except Duplicate:
        raise name_taken(kind, str(changes.name)) from None
    tx.wake(runner_topic(runner.id), DISPATCH)
    return runner.id


def reset_token(tx: Transaction, kind: RunnerKind, reference: str) -> str:
    runner = store.get_runner(tx, kind, reference, lock=True)
    token, token_hash = new_token()
    tx.update("agent", runner.id, token_hash=token_hash, online_at=None)
    tx.wake(runner_topic(runner.id))
    return token


def delete_runner(tx: Transaction, kind: RunnerKind, reference: str) -> None:
    runner = store.get_runner(tx, kind, reference, lock=True)
    if tasks := store.count_unfinished_tasks(tx, [runner.id]).get(runner.id):
        raise Conflict(
            "runner_busy", f"{runner.name} has {tasks} unfinished task(s). Wait for them or cancel them first."
        )
    if targets := store.bound_target_names(tx, runner.id):
        raise Conflict(
            "in_use", f"{runner.name} serves the target(s) {', '.join(targets)}. Rebind or delete them first."
        )
    if resources := store.linked_resource_names(tx, runner.id):
        raise Conflict("in_use", f"{runner.name} has the resource(s) {', '.join(resources)}. Unlink it there first.")
    store.delete_runner(tx, runner.id)
    tx.wake(runner_topic(runner.id))


def _check_capacity(kind: RunnerKind, capacity: int | None) -> None:
    if kind == "node" and capacity not in (None, 1):
        raise Invalid({"capacity": "is always 1 for a node; leave it out"})


def describe_runners(db: Reader, runners: list[Runner], timeout_seconds: float) -> list[dict[str, Any]]:
    now = db.now()
    running = store.count_unfinished_tasks(db, [runner.id for runner in runners])
    return [
        {
            "id": runner.id,
            "kind": runner.kind,
            "name": runner.name,
            "status": "online"
            if runner.is_online(now, timeout_seconds)
            else "offline"
            if runner.enabled
            else "disabled",
            "enabled": bool(runner.enabled),
            **dict.fromkeys(DESCRIBED),
            **json.loads(runner.description or "{}"),
            "labels": json.loads(runner.labels),
            "capacity": runner.capacity,
            "runningTasks": running.get(runner.id, 0),
            "sandbox": runner.sandbox,
            "declining": runner.declining,
            "refusedReports": runner.refused_reports,
            "lastHeartbeatAt": rfc3339(runner.last_heartbeat_at),
            "createdAt": rfc3339(runner.created_at),
        }
        for runner in runners
    ]
