"""A task's log as plain text, and the task as server-sent events. Neither holds a connection while it sends."""

import time
from collections.abc import Callable, Iterator
from socket import socket
from typing import Any

import gevent
from pydantic_core import to_json

from manager.db.database import Database
from manager.db.session import Reader
from manager.db.wakeups import task_topic
from manager.errors import ApiError
from manager.tasks import logs, store
from manager.tasks.store import Task
from manager.tasks.view import TaskView, describe_tasks
from manager.web.parking import park
from manager.web.services import Services

KEEP_ALIVE_SECONDS = 15  # well under a proxy's read timeout
_RECHECK_SECONDS = 2
_LINES_PER_EVENT = 10_000


def plain_text(db: Database, task: Task, check_access: Callable[[], None]) -> Iterator[bytes]:
    """The lines that were stored when the task was read."""
    after = 0
    while after < task.log_lines and (chunks := db.read(logs.chunks_after, task.id, after)):
        for chunk in chunks:
            yield chunk.text()
            gevent.sleep(0)
        after = chunks[-1].last_seq
        check_access()


def events(
    services: Services, task_id: int, after: int, client: socket | None, check_access: Callable[[], None]
) -> Iterator[bytes]:
    """If the stream stops without `end`, the client reconnects with Last-Event-ID."""

    def look(db: Reader) -> tuple[Task, TaskView, list[logs.LineView]]:
        task = store.get_task(db, task_id)
        lines = logs.read_lines(db, task_id, after, _LINES_PER_EVENT) if task.log_lines > after else []
        return task, describe_tasks(db, [task], services.config.agent)[0], lines

    yield b"retry: 1000\n\n"
    shown = None
    keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
    with park(services, task_topic(task_id), client) as parked:
        while True:
            try:
                task, description, lines = services.db.read(look)
                check_access()
            except ApiError:
                return  # the next attempt gets this as a proper error reply
            if lines:
                after = lines[-1]["seq"]
                yield b"id: %d\n%s" % (after, _event(b"log", {"items": lines}))
            caught_up = after >= task.log_lines or not lines
            if description != shown and (caught_up or not task.is_finished):
                shown = description
                yield _event(b"task", description)
            if task.is_finished and caught_up:
                yield _event(b"end", description)
                return
            if time.monotonic() > keep_alive_at:
                keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
                yield b": keep-alive\n\n"
            if not parked.wait(_RECHECK_SECONDS if caught_up else 0):
                return


def _event(name: bytes, data: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, to_json(data))
