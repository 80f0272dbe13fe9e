"""Stores the notifications and the commit status that a task's new status causes."""

from manager.db.session import Transaction
from manager.tasks.store import Task, TaskStatus


def announce(tx: Transaction, task: Task, status: TaskStatus) -> None:
    """The row has its new status already. `task` is as it was read before, or as it was created."""
