"""The outbox: what must be told to the outside, stored in the transaction that causes it."""

import json
from typing import Any, Literal

from manager.db.session import NOW, Transaction
from manager.db.wakeups import OUTBOX

Kind = Literal["alert", "notification", "status"]


def enqueue(
    tx: Transaction,
    kind: Kind,
    event: str,
    payload: dict[str, Any],
    channel_id: int | None = None,
    project_id: int | None = None,
    task_id: int | None = None,
) -> None:
    """A commit status has no channel. An alert with none is only recorded."""
    has_address = bool(channel_id) or kind == "status"
    tx.insert(
        "outbox_message",
        kind=kind,
        event=event,
        lane=f"channel:{channel_id}" if channel_id else f"project:{project_id}",
        channel_id=channel_id,
        project_id=project_id,
        task_id=task_id,
        payload=json.dumps(payload),
        status="pending" if has_address else "skipped",
        due_at=0,
        created_at=NOW,
    )
    tx.wake(OUTBOX)
