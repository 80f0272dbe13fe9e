"""A task's archives on this node. Each is fetched once, however many targets the node serves."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from shared.host import remove_tree
from shared.processes import Stopped
from shared.protocol import Archive
from shared.runner.client import Unreachable, retry
from shared.runner.job import Failure, JobContext
from shared.runner.transfer import BLOCK_BYTES, TransferProgress

_PREFIX = "cicd-task-"


def task_folder(scratch: Path, task_id: int, turn: int) -> Path:
    return scratch / f"{_PREFIX}{task_id}-{turn}"


def remove_task_folders(scratch: Path, older_than_seconds: float) -> None:
    for folder in scratch.glob(f"{_PREFIX}*"):
        if time.time() - folder.stat().st_mtime >= older_than_seconds:
            remove_tree(folder)


def fetch(context: JobContext, task_id: int, archive: Archive, folder: Path, say: Callable[[str], None]) -> Path:
    """The file gets its name only once it is verified. A broken connection resumes where it stopped."""
    path = folder / f"download-{archive.seq}.tar.gz"
    if path.exists():
        return path
    progress = TransferProgress(f"Downloading {archive.name}", archive.size, say)
    digest = hashlib.sha256()
    partial = path.with_suffix(".part")
    with partial.open("wb") as file:

        def fetch_the_rest() -> None:
            if file.tell() >= archive.size:
                return
            with context.client.download(f"tasks/{task_id}/archives/{archive.seq}", file.tell()) as response:
                repeated = 0 if response.status_code == 206 else file.tell()  # a proxy may ignore the range
                for block in response.iter_content(BLOCK_BYTES):
                    if context.stop.is_set():
                        raise Stopped
                    fresh, repeated = block[repeated:], max(0, repeated - len(block))
                    file.write(fresh)
                    digest.update(fresh)
                    progress.advance_to(file.tell())
            if file.tell() < archive.size:
                raise Unreachable("The download ended early")

        retry(fetch_the_rest, context.stop)
    if digest.hexdigest() != archive.sha256:
        partial.unlink()
        raise Failure(
            "checksum_mismatch", f"The download of {archive.name} does not match its SHA-256. Run the build again."
        )
    partial.rename(path)
    progress.finish()
    return path
