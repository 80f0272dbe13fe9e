"""A shell on this host."""

import math
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from shared.processes import Output, host_environment
from shared.runner.job import Failure


class LocalShell:
    is_remote = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run(
        self, command: Sequence[str], stdin: Iterable[bytes], write: Callable[[bytes], None], tick: Callable[[], None]
    ) -> str:
        """Unsupervised: a switch must never be killed halfway, and what it starts must outlive us."""
        with subprocess.Popen(
            command,
            cwd=self._folder,
            env=host_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            assert process.stderr
            damage: list[Exception] = []
            feeder = threading.Thread(target=_feed, args=(process, stdin, damage))
            feeder.start()
            output = Output(process, write)
            output.follow(threading.Event(), math.inf, tick)
            output.drain()
            feeder.join()
            if damage:
                raise Failure("deploy_failed", f"The archive is damaged ({damage[0]}). Run the build again.")
            os.set_blocking(process.stderr.fileno(), False)
            return (process.stderr.read() or b"").decode(errors="replace")


def _feed(process: "subprocess.Popen[bytes]", blocks: Iterable[bytes], damage: list[Exception]) -> None:
    assert process.stdin
    try:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.writelines(blocks)
    except Exception as error:
        damage.append(error)
