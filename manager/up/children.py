"""The three programs of an installation, as child processes."""

import ctypes
import signal
import subprocess
import sys
from pathlib import Path

from shared.errors import UserError
from shared.host import PACKAGE_ROOT
from shared.processes import GRACE_SECONDS, host_environment

_PR_SET_PDEATHSIG = 1


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGINT)


class Child:
    def __init__(self, package: str, config: Path) -> None:
        self.name = package
        self._output = config.parent / "logs" / "console.log"
        self._output.parent.mkdir(exist_ok=True)
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", package, "run", "-c", str(config)],
                cwd=PACKAGE_ROOT,
                env=host_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order
                preexec_fn=_end_with_parent,
            )

    def check_running(self) -> None:
        if self.process.poll() is not None:
            last_words = "\n".join(self._output.read_text(errors="replace").splitlines()[-10:])
            raise UserError(f"The {self.name} has stopped (exit code {self.process.returncode}):\n{last_words}")

    def stop(self) -> None:
        """For a runner, the first signal stops new work and the second cancels what is running."""
        for patience in (0.3, 12 * GRACE_SECONDS, GRACE_SECONDS):
            self.process.send_signal(signal.SIGINT)
            try:
                self.process.wait(patience)
                return
            except subprocess.TimeoutExpired:
                continue
        self.process.kill()
        self.process.wait()
