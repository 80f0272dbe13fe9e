"""Storing, downloading and following logs."""

import os
import random
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from scripts.benchmarks.bench import MARIADB, Bench, Job
from scripts.benchmarks.buildbot import Buildbot, buildbots
from scripts.benchmarks.builds import build, compared
from scripts.benchmarks.measure import settle
from scripts.benchmarks.ours import ACROSS, OURS, Ours
from scripts.benchmarks.report import Row, percentile, times_better

_VERBS = ("compiling", "linking", "testing", "fetched", "warning: unused name in", "copying")


def write_lines(path: Path, count: int) -> None:
    """80 bytes each, which compress about as well as a real build's."""
    modules = [os.urandom(random.randint(3, 6)).hex() for _ in range(200)]
    beginnings = [f"{verb} src/{module}/" for verb in _VERBS for module in modules]
    with path.open("w") as file:
        file.writelines(
            f"{number:08d} {random.choice(beginnings)}{random.getrandbits(64):016x}.c ".ljust(79, ".") + "\n"
            for number in range(count)
        )


def check_log(blocks: Iterable[bytes], source: Path) -> None:
    """The source must be in the log, whole and in order, after whatever the tool says first."""
    blocks = iter(blocks)
    with source.open("rb") as file:
        first, head = file.readline(), b""
        while first not in head:
            head += next(blocks)
        file.seek(0)
        block = head[head.index(first) :]
        while expected := file.read(len(block)):
            assert block.startswith(expected), f"the log differs before byte {file.tell()}"
            block = next(blocks, b"?")  # matches no missing end


def _store_and_download(system: Ours | Buildbot, job: Job, source: Path) -> tuple[float, float]:
    began = time.perf_counter()
    started = system.trigger(job)
    system.wait([started])
    stored = time.perf_counter() - began
    settle()
    began = time.perf_counter()
    blocks = list(system.download(started))
    downloaded = time.perf_counter() - began
    check_log(blocks, source)
    return stored, downloaded


def logs(bench: Bench) -> Iterator[Row]:
    source, count = bench.new_folder() / "lines", bench.size(1_000_000, 10_000)
    job = bench.new_job(f"cat {source}")
    systems: dict[str, Ours | Buildbot] = {OURS: Ours(bench, [job]), **buildbots(bench, [job])}
    write_lines(source, 100)
    for system in systems.values():
        build(system, job)
    write_lines(source, count)
    results = bench.interleave(
        {name: partial(_store_and_download, each, job, source) for name, each in systems.items()}
    )
    rows = ((f"{count:,} log lines of 80 bytes, trigger to stored", 5), ("Download that log", 20))
    for index, (work, factor) in enumerate(rows):
        figures = {name: [pair[index] for pair in pairs] for name, pairs in results.items()}
        yield compared(work, "s", figures, times_better(factor))


def live(bench: Bench) -> Iterator[Row]:
    count = bench.size(100, 20)
    pauses = " ".join(f"{random.uniform(0.01, 0.1):.3f}" for _ in range(count))
    # The first second lets the client connect.
    job = bench.new_job(f"sleep 1; for pause in {pauses}; do date +stamp=%s.%N; sleep $pause; done")
    systems: dict[str, Ours | Buildbot] = {OURS: Ours(bench, [job]), **buildbots(bench, [job])}
    if bench.database == MARIADB:
        systems[ACROSS] = Ours(bench, [job], across=True)

    def measure(system: Ours | Buildbot) -> float:
        started = system.trigger(job)
        delays = [time.time() - float(line[6:]) for line in system.follow(started) if line.startswith("stamp=")]
        system.wait([started])
        assert len(delays) == count, len(delays)
        return percentile(delays, 95)

    results = bench.interleave({name: partial(measure, system) for name, system in systems.items()})
    yield compared("Line printed to line seen by a client, p95", "s", results, times_better(50))
    if ACROSS in results:
        yield compared("The same, across instances", "s", results | {OURS: results[ACROSS]}, times_better(50))
