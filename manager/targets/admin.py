"""Creating, changing and deleting targets."""

from typing import Any, Literal

from manager.db.session import NOW, Duplicate, Transaction
from manager.errors import Conflict
from manager.runners.store import find_runner, list_runners
from manager.targets import store
from manager.targets.store import Target
from manager.web.replies import rfc3339
from shared.models import Document, Name, Reference
from shared.validation import Invalid, suggest

READ_ONLY = ("id", "createdAt")


class TargetDocument(Document):
    name: Name
    mode: Literal["node"]
    node_id: Reference


def save_target(tx: Transaction, reference: str | None, document: TargetDocument) -> Target:
    """Creates the target if `reference` is None."""
    node = find_runner(tx, "node", document.node_id, lock=True)
    if not node:
        known = [runner.name for runner in list_runners(tx, "node", 1000, 0)]
        raise Invalid({"nodeId": f"there is no node {document.node_id!r}; {suggest(document.node_id, known)}"})
    values = {"name": document.name, "mode": document.mode, "node_id": node.id}
    try:
        if reference is None:
            target_id = tx.insert("target_server", created_at=NOW, **values)
        else:
            target_id = store.get_target(tx, reference, lock=True).id
            tx.update("target_server", target_id, **values)
    except Duplicate:
        raise Conflict(
            "name_taken", f"name: the target {document.name!r} exists already. Choose another name."
        ) from None
    return store.get_target(tx, target_id)


def delete_target(tx: Transaction, reference: str) -> None:
    target = store.get_target(tx, reference, lock=True)
    if projects := store.projects_using(tx, target.id):
        raise Conflict(
            "in_use", f"{target.name} is used by the project(s) {', '.join(projects)}. Remove it there first."
        )
    store.delete_target(tx, target.id)


def describe_target(target: Target) -> dict[str, Any]:
    return {
        "id": target.id,
        "name": target.name,
        "mode": target.mode,
        "nodeId": target.node_id,
        "createdAt": rfc3339(target.created_at),
    }
