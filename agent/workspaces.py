"""The projects' folders on this agent: `{id}`, and `{id}-untrusted` with its own home folder."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from shared.host import hold_lock, remove_tree
from shared.processes import Stopped
from shared.runner.job import Failure

_NAME = re.compile(r"([0-9]+)(-untrusted(-home)?)?")
_MAX_LISTED = 1000


def home_of(workspace: Path) -> Path:
    return workspace.with_name(f"{workspace.name}-home")


class Workspaces:
    def __init__(self, root: Path) -> None:
        refusal = f"Another cicd-agent is using {root}. Stop it, or give this one its own agent.workspaceRoot."
        hold_lock(root / ".lock", refusal)
        self._root = root.resolve()
        self._locks: dict[int, threading.Lock] = {}

    def _lock_of(self, project_id: int) -> threading.Lock:
        return self._locks.setdefault(project_id, threading.Lock())

    @contextmanager
    def use(self, project_id: int, trusted: bool, cache: bool, stop: threading.Event) -> Iterator[Path]:
        """Exclusive: a build that the manager has given up on may still be stopping in there."""
        lock = self._lock_of(project_id)
        while not lock.acquire(timeout=0.1):
            if stop.is_set():
                raise Stopped
        folder = self._root / f"{project_id}{'' if trusted else '-untrusted'}"
        try:
            if not cache or folder.is_symlink():
                remove_tree(folder)
            yield folder
        finally:
            try:
                for used in (folder, home_of(folder)):
                    if not cache:
                        remove_tree(used)
                    with suppress(FileNotFoundError):
                        os.utime(used)  # its age, for workspaceTtlDays
            finally:
                lock.release()

    def clean(self, project_id: int | None = None, unused_seconds: float = 0) -> dict[str, Any]:
        freed, removed, in_use = 0, [], []
        for folder in sorted(self._root.iterdir()):
            name = _NAME.fullmatch(folder.name)
            if not name or project_id not in (None, int(name[1])):
                continue
            lock = self._lock_of(int(name[1]))
            if not lock.acquire(blocking=False):
                in_use.append(str(folder))
                continue
            try:
                with suppress(FileNotFoundError):  # another cleaning was first
                    if not unused_seconds or time.time() - folder.lstat().st_mtime > unused_seconds:
                        freed += _size(folder)
                        remove_tree(folder)
                        removed.append(str(folder))
            finally:
                lock.release()
        return {"freedBytes": freed, "directories": removed, "inUse": in_use}

    def list_folder(self, project_id: int, path: str) -> dict[str, Any]:
        workspace = self._root / str(project_id)
        if not workspace.is_dir():
            raise Failure("workspace_missing", "This agent has no workspace of the project. Run a build on it first.")
        with os.scandir(inside(workspace, path, "path", folder=True)) as listing:
            entries = sorted(listing, key=lambda entry: (not entry.is_dir(follow_symlinks=False), entry.name))
        items = [
            {
                "name": os.fsencode(entry.name).decode(errors="replace"),
                "type": "link" if entry.is_symlink() else "directory" if entry.is_dir() else "file",
                "size": entry.stat(follow_symlinks=False).st_size,
            }
            for entry in entries[:_MAX_LISTED]
        ]
        return {"items": items, "total": len(entries)}


def inside(workspace: Path, path: str, key: str, folder: bool = False) -> Path:
    """The real path of a file or folder, which no link may lead out of the workspace."""
    real = Path(os.path.realpath(workspace / path))
    if not real.is_relative_to(workspace) or not (real.is_dir() if folder else real.is_file()):
        raise Failure(
            "path_missing", f"The {key} {path!r} is not a {'folder' if folder else 'file'} in the repository."
        )
    return real


def _size(folder: Path) -> int:
    if folder.is_symlink():
        return 0
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)
