"""What the commands that start or name a task have in common."""

import sys
from typing import Any

import click

from manager.client import output
from manager.client.connection import Connection
from manager.client.follow import follow
from shared.errors import UserError

EXIT_CODES = {"success": 0, "failed": 1, "canceled": 3}
INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
detach_option = click.option("--detach", "-d", is_flag=True, help="Only queue it.")


def watch(connection: Connection, task: dict[str, Any], detach: bool, as_json: bool) -> None:
    output.notice(f"Queued {output.task_title(task)}.")
    if task["status"] == "waiting":
        output.notice(task["message"])
    elif not detach:
        try:
            task = follow(connection, task["id"], (lambda _: None) if as_json else output.print_lines, output.notice)
        except KeyboardInterrupt:
            output.notice(f"\nThe task goes on. Stop it with `cicd cancel {task['id']}`.")
            sys.exit(INTERRUPTED)
        output.notice(f"{output.task_title(task)}: {task['status']}")
    if as_json:
        output.print_json(task)
    sys.exit(EXIT_CODES.get(task["status"], 0))


def find_task(connection: Connection, task: str, status: str | None = None, kind: str | None = None) -> int:
    """An id, or a project's name for its latest task of that status and kind."""
    if task.isdecimal():
        return int(task)
    latest = (
        connection.call("GET", "tasks", projectId=task, status=status, kind=kind, limit=1)["items"]
        if task.strip()
        else []
    )
    if not latest:
        wanted = " ".join(filter(None, [{"success": "successful"}.get(status or "", status), kind or "task"]))
        raise UserError(f"The project {task!r} has no {wanted}. `cicd status` lists tasks, and `cicd run` starts one.")
    return int(latest[0]["id"])
