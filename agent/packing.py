"""Writes files as a .tar.gz, hashing it on the way."""

import hashlib
import os
import stat
import tarfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib

from agent.selection import Entry
from shared.processes import Stopped
from shared.runner.job import Failure
from shared.runner.transfer import BLOCK_BYTES

_GZIP = 31
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


@dataclass(frozen=True)
class Packed:
    path: Path
    size: int
    sha256: str


def pack(entries: Iterable[Entry], destination: Path, stop: threading.Event) -> Packed:
    digest = hashlib.sha256()
    with destination.open("wb") as file:
        for block in _compressed(_tar_stream(entries), stop):
            digest.update(block)
            file.write(block)
        return Packed(destination, file.tell(), digest.hexdigest())


def _compressed(blocks: Iterable[bytes], stop: threading.Event) -> Iterator[bytes]:
    compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, _GZIP)
    for block in blocks:
        if stop.is_set():
            raise Stopped
        yield compressor.compress(block)
    yield compressor.flush()


def _tar_stream(entries: Iterable[Entry]) -> Iterator[bytes]:
    """`TarFile.add` would look up each file's owner, and remember every member."""
    for path, name in entries:
        status = os.lstat(path)
        member = tarfile.TarInfo(name)
        if stat.S_IFMT(status.st_mode) not in _TYPES:
            continue  # a socket or pipe means nothing on another host
        member.type = _TYPES[stat.S_IFMT(status.st_mode)]
        member.mode = stat.S_IMODE(status.st_mode)
        member.mtime = int(status.st_mtime)
        member.size = status.st_size if member.isreg() else 0
        member.linkname = os.readlink(path) if member.issym() else ""
        yield member.tobuf(tarfile.GNU_FORMAT)
        if member.size:
            yield from _contents(path, member.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _contents(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW)) as file:
        left = size
        while left:
            block = file.read(min(left, BLOCK_BYTES))
            if not block:
                raise Failure("artifact_changed", f"{path} shrank while it was being packed.")
            left -= len(block)
            yield block
    yield bytes(-size % tarfile.BLOCKSIZE)
