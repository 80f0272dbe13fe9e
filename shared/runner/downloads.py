"""Fetches a task's archives from the manager, each once however many targets need it."""

import hashlib
from pathlib import Path

from shared.processes import Stopped
from shared.protocol import Archive
from shared.runner.client import Unreachable, retry
from shared.runner.job import Failure, JobContext
from shared.runner.transfer import BLOCK_BYTES, TransferProgress


def fetch(context: JobContext, task_id: int, archive: Archive, folder: Path, progress: TransferProgress) -> Path:
    """The file gets its name only once it is verified. A broken connection resumes where it stopped."""
    path = folder / f"download-{archive.seq}.tar.gz"
    if path.exists():
        return path
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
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
