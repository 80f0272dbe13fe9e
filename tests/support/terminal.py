"""A program on a real pseudo-terminal, and what a person would see there."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios


class Terminal:
    def __init__(self, command, env, columns=80):
        self._pty, program_side = pty.openpty()
        fcntl.ioctl(self._pty, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self._received = b""
        streams = {"stdin": program_side, "stdout": program_side, "stderr": program_side}
        self.process = subprocess.Popen(command, env=env, start_new_session=True, preexec_fn=_take_terminal, **streams)
        os.close(program_side)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._pty)

    @property
    def raw(self):
        return self._received.decode(errors="replace")

    def type(self, keys):
        os.write(self._pty, keys.encode())

    def wait_for(self, pattern):
        while not re.search(pattern, "\n".join(self.lines())):
            assert self._read(), f"Ended without {pattern!r}: {self.raw!r}"

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.raw, self.raw
        return self.process.wait()

    def lines(self):
        """Without colour. It knows only the moves that the client makes: to the line's start, up, and erase below."""
        lines, row, column = [""], 0, 0
        for part in re.split(r"(\r|\n|\x1b\[[AJ])", re.sub(r"\x1b\[[0-9;]*m", "", self.raw)):
            if part == "\r":
                column = 0
            elif part in ("\n", "\x1b[A"):
                row += 1 if part == "\n" else -1
                lines += [""] * (row == len(lines))
            elif part == "\x1b[J":
                lines[row:] = [lines[row][:column]]
            else:
                lines[row] = lines[row][:column] + part + lines[row][column + len(part) :]
                column += len(part)
        return lines if lines[-1] else lines[:-1]

    def _read(self):
        assert select.select([self._pty], [], [], 60)[0], f"Silent after {self.raw!r}"
        try:
            block = os.read(self._pty, 1 << 16)
        except OSError:  # how Linux says that the other side has closed
            return False
        self._received += block
        return bool(block)


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test runner started in the background ignores it
