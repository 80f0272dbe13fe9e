"""The lock that covers a round: a folder with one file, whose name says who took it and when.

Taking it, taking it over and renewing it are each one rename, so every race has one winner.
"""

import errno
import re
import time
from contextlib import suppress
from pathlib import Path

from shared.host import remove_tree
from shared.patrol.files import make_folder

_HOLDER = re.compile(r"([0-9]+)-([0-9a-f]{12})(-run)?")


class Held(Exception):
    """Another round has the lock."""


class RoundLock:
    def __init__(self, parent: Path, by_daemon: bool = False) -> None:
        self._folder = parent / "lock"
        self._suffix = "-run" * by_daemon

    def take(self, round_id: str, period_seconds: float, daemon_may_hold: bool) -> None:
        """Raises `OSError` if the lock is to be had, but cannot be written."""
        holders = self._holders()
        for holder in holders:
            if (name := _HOLDER.fullmatch(holder.name)) and (daemon_may_hold or not name[3]):
                age = time.time() - int(name[1]) / 1000
                if abs(age) <= period_seconds:
                    raise Held(f"Round {name[2]} has had the lock for {age:.0f} s")
        try:
            if holders:
                holders[0].rename(self._folder / self._name(round_id))
                for stray in holders[1:]:
                    remove_tree(stray)
            else:
                self._create(round_id)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise Held("Another round has just taken the lock") from None
            raise

    def _create(self, round_id: str) -> None:
        make_folder(self._folder.parent)
        draft = self._folder.with_name(f".lock.{round_id}")
        try:
            draft.mkdir()
            (draft / self._name(round_id)).touch()
            draft.rename(self._folder)  # which fails if that has a file in it
        finally:
            remove_tree(draft)

    def file_of(self, round_id: str) -> Path | None:
        """None if the round does not have the lock. The file holds the findings between `collect` and `finish`."""
        names = {holder: _HOLDER.fullmatch(holder.name) for holder in self._holders()}
        return next((holder for holder, name in names.items() if name and name[2] == round_id), None)

    def renew(self, round_id: str) -> bool:
        """False if it was taken over."""
        if not (holder := self.file_of(round_id)):
            return False
        try:
            holder.rename(self._folder / self._name(round_id))
        except FileNotFoundError:
            return False
        except OSError:
            pass  # no one else can rename it either
        return True

    def release(self, round_id: str) -> None:
        with suppress(OSError):  # then it is taken over after a period
            if holder := self.file_of(round_id):
                holder.unlink()
                self._folder.rmdir()

    def _name(self, round_id: str) -> str:
        return f"{time.time() * 1000:.0f}-{round_id}{self._suffix}"

    def _holders(self) -> list[Path]:
        try:
            return sorted(self._folder.iterdir())
        except FileNotFoundError:
            return []
