"""Each project's folder on this agent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shared.host import hold_lock, remove_tree
from shared.processes import Stopped


class Workspaces:
    def __init__(self, root: Path) -> None:
        hold_lock(
            root / ".lock",
            f"Another cicd-agent is using {root}. Stop it, or give this one its own agent.workspaceRoot.",
        )
        self._root = root
        self._locks: dict[int, threading.Lock] = {}

    @contextmanager
    def use(self, project_id: int, cache: bool, stop: threading.Event) -> Iterator[Path]:
        """Exclusive: a build that the manager has given up on may still be stopping in there."""
        lock = self._locks.setdefault(project_id, threading.Lock())
        while not lock.acquire(timeout=0.1):
            if stop.is_set():
                raise Stopped
        folder = self._root / str(project_id)
        try:
            if not cache or folder.is_symlink():
                remove_tree(folder)
            yield folder
        finally:
            try:
                if not cache:
                    remove_tree(folder)
            finally:
                lock.release()
