"""The real programs that tests run, and waiting on their state."""

import os
import shutil
import socket
import time

import pytest

from agent.sandbox import why_unavailable


def require(program, package):
    """The program's path. Without it the test is skipped, which under CI is a failure."""
    path = program if os.path.isabs(program) else shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    if not path or not os.path.exists(path):
        do_without(f"{program} is missing: sudo apt-get install {package}")
    return path


def do_without(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require_sandbox():
    if problem := why_unavailable():
        do_without(problem)


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    """Below the range that the kernel gives to outgoing connections, and claimed against other test processes."""
    for port in range(12_000 + os.getpid() % 50 * 190, 32_000, 2):  # even ports: `up --demo` also takes the next
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0cicd-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _claims.append(claim.detach())
            return port
    raise AssertionError("no free port")


_claims = []


def wait_for(condition, what=None, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what or condition}"
        time.sleep(0.02)
    return value
