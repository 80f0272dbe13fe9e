"""Ways to observe a running installation."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests

from tests.support.site import Program, Site


def spread(seconds: list[float], percentile: int = 95) -> str:
    high = statistics.quantiles(seconds, n=100, method="inclusive")[percentile - 1]
    return f"{statistics.median(seconds) * 1000:.0f} ms (p{percentile} {high * 1000:.0f} ms)"


def _proc_folders(program: Program) -> list[Path]:
    process = psutil.Process(program.process.pid)
    return [Path(f"/proc/{member.pid}") for member in (process.children() if program.name == "manager" else [process])]


def forget_peaks(program: Program) -> None:
    for folder in _proc_folders(program):
        (folder / "clear_refs").write_text("5")


def peak_megabytes(program: Program) -> float:
    """The kernel's high-water mark, so no peak is missed. For the manager, its largest worker's."""
    statuses = ((folder / "status").read_text() for folder in _proc_folders(program))
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def peaks(site: Site) -> str:
    return (
        ", ".join(f"{program.name} {peak_megabytes(program):.0f}" for program in (site.manager, *site.runners)) + " MB"
    )


@contextmanager
def bystander(site: Site) -> Iterator[list[float]]:
    """The response times that another user sees meanwhile."""
    times: list[float] = []
    done = threading.Event()

    def ask() -> None:
        with requests.Session() as http:
            while not done.wait(0.02):
                began = time.perf_counter()
                http.get(f"{site.url}/api/ready", timeout=60).raise_for_status()
                times.append(time.perf_counter() - began)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()
