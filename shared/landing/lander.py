"""Runs land.sh on this host, one operation at a time."""

import math
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from isal import igzip

from shared.landing.kit import kit_files, kit_folder
from shared.processes import Output, Stopped, Supervisor, host_environment
from shared.protocol import Archive, Release
from shared.runner.job import Failure
from shared.runner.transfer import BLOCK_BYTES


class Lander:
    def __init__(
        self,
        root: Path,
        release: Release,
        supervisor: Supervisor,
        write: Callable[[bytes], None],
        stop: threading.Event,
    ) -> None:
        self._root = root
        self._release = release
        self._supervisor = supervisor
        self._write = write
        self._stop = stop
        self._kit = Path(kit_folder(str(root), release))

    def open(self, scratch: Path, secrets: Mapping[str, str]) -> None:
        """Claims the path, takes the turn, and makes the release's folder."""
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            Path(folder, "hooks").mkdir()
            for name, text in kit_files(str(self._root), self._release, secrets).items():
                Path(folder, name).touch(mode=0o600)
                Path(folder, name).write_text(text, encoding="utf-8")
            self._run("open", kit=Path(folder))

    def unpack(self, archive: Archive, file: Path) -> None:
        with _decompressed(file) as tar_stream:
            self._run("unpack", f"{archive.seq}-{archive.name[:40]}", archive.to, stdin=tar_stream)

    def prepare(self) -> None:
        self._run("prepare")

    def migrate(self) -> None:
        self._run("migrate")

    def activate(self) -> str:
        return self._run_to_its_end("activate")

    def revert(self) -> str:
        return self._run_to_its_end("revert")

    def finish(self) -> None:
        if self._kit.exists():
            self._run("finish")

    def _command(self, operation: str, *arguments: str, kit: Path | None = None) -> list[str]:
        return ["sh", str((kit or self._kit) / "land.sh"), operation, str(self._release.turn), *arguments]

    def _run(self, operation: str, *arguments: str, kit: Path | None = None, stdin: int = subprocess.DEVNULL) -> None:
        with _verdict_pipe() as (read_verdict, stderr):
            self._supervisor.run(
                self._command(operation, *arguments, kit=kit),
                cwd=Path("/"),
                env=host_environment(),
                on_output=self._write,
                stop=self._stop,
                timeout=math.inf,  # the script limits each hook
                stdin=stdin,
                stderr=stderr,
            )
            read_verdict()

    def _run_to_its_end(self, operation: str) -> str:
        """Unsupervised: a switch must never be killed halfway, and what it starts must outlive us."""
        with _verdict_pipe() as (read_verdict, stderr):
            with subprocess.Popen(
                self._command(operation),
                cwd="/",
                env=host_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            ) as process:
                output = Output(process, self._write)
                try:
                    output.follow(self._stop, math.inf)
                except Stopped:
                    subprocess.run(self._command("abort"), capture_output=True, check=False)
                    output.follow(threading.Event(), math.inf)
                output.drain()
            return read_verdict()


@contextmanager
def _verdict_pipe() -> Iterator[tuple[Callable[[], str], int]]:
    """A pipe, not a file, so that a full disk can still be reported."""
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def read_verdict() -> str:
        text = ""
        with suppress(BlockingIOError):
            text = os.read(reading, 1 << 16).decode(errors="replace").strip()
        code, _, message = text.partition(" ")
        if code == "ok":
            return message
        if code == "canceled":
            raise Stopped
        if code.isidentifier():
            raise Failure(code, message)
        raise Failure("deploy_failed", f"The landing script broke off. {text}".strip())

    try:
        yield read_verdict, writing
    finally:
        os.close(reading)
        os.close(writing)


@contextmanager
def _decompressed(file: Path) -> Iterator[int]:
    """A pipe with the archive's tar stream. Inflating here is several times faster than the gzip command."""
    reading, writing = os.pipe()
    damage: list[Exception] = []

    def inflate(archive: IO[bytes]) -> None:
        try:
            with suppress(BrokenPipeError), open(writing, "wb") as pipe, igzip.open(archive) as stream:  # type: ignore[no-untyped-call]
                while block := stream.read(BLOCK_BYTES):
                    pipe.write(block)
        except Exception as error:
            damage.append(error)

    with file.open("rb") as archive:
        thread = threading.Thread(target=inflate, args=(archive,))
        thread.start()
        try:
            yield reading
        finally:
            os.close(reading)
            thread.join()
    if damage:
        raise Failure("deploy_failed", f"The archive is damaged ({damage[0]}). Run the build again.")
