"""Saving and showing targets."""

from typing import Any, Literal

from manager.db.session import Reader, Transaction
from manager.runners.store import resolve_runner
from manager.targets.store import TARGETS, Target
from manager.web.replies import rfc3339
from shared.models import Document, Name, Reference


class TargetDocument(Document):
    name: Name
    mode: Literal["node"]
    node_id: Reference


def save_target(tx: Transaction, stored: Target | None, document: TargetDocument) -> Target:
    node = resolve_runner(tx, "node", document.node_id, "nodeId")
    return TARGETS.save(tx, stored.id if stored else None, name=document.name, mode=document.mode, node_id=node.id)


def describe_target(_: Reader, target: Target) -> dict[str, Any]:
    return {
        "id": target.id,
        "name": target.name,
        "mode": target.mode,
        "nodeId": target.node_id,
        "createdAt": rfc3339(target.created_at),
    }
