"""Ways to observe running programs."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

from shared.http import open_session
from tests.support.site import Program, Site

_SETTLE_WINDOW = 0.25
_SETTLE_LIMIT = 30


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def cpu_seconds(pids: list[int]) -> float:
    total = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:2])
    return total


def settle() -> None:
    """Waits out background work, such as compressing a log, so that nobody pays for another's."""
    os.sync()
    pids = [process.pid for process in psutil.Process().children(recursive=True)]
    for _ in range(int(_SETTLE_LIMIT / _SETTLE_WINDOW)):
        before = cpu_seconds(pids)
        time.sleep(_SETTLE_WINDOW)
        if cpu_seconds(pids) - before < _SETTLE_WINDOW / 4:
            return


def workers(program: Program) -> list[int]:
    """The processes that do its work."""
    process = psutil.Process(program.process.pid)
    return [member.pid for member in (process.children() if program.name == "manager" else [process])]


def megabytes(pid: int, kind: str = "VmRSS") -> float:
    """`VmHWM` is the kernel's high-water mark, which misses no peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{kind}:")[2].split()[0]) / 1024


def forget_peaks(program: Program) -> None:
    for pid in workers(program):
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_megabytes(program: Program) -> float:
    """For the manager, its largest worker's."""
    return max(megabytes(pid, "VmHWM") for pid in workers(program))


def _keep_asking(url: str, token: str, stop: Path) -> list[float]:
    times = []
    with open_session(url) as http:
        http.headers["Authorization"] = f"Bearer {token}"
        while not (times and stop.exists()):
            times.append(timed(lambda: http.get(url, timeout=60).raise_for_status()))
            time.sleep(0.02)
    return times


@contextmanager
def bystander(site: Site) -> Iterator[list[float]]:
    """The response times that another user sees meanwhile. It is a process, so that it never waits for this one."""
    times: list[float] = []
    stop = site.folder / site.unique("stop")
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        asking = pool.submit(_keep_asking, f"{site.url}/api/tasks?limit=10", site.token, stop)
        try:
            yield times
        finally:
            stop.touch()
        times += asking.result()
