"""How soon builds start, how many finish, and what waiting for them costs."""

import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from scripts.benchmarks.bench import MARIADB, Bench, Job
from scripts.benchmarks.buildbot import Buildbot, buildbots
from scripts.benchmarks.floor import FLOOR, Shell
from scripts.benchmarks.measure import settle
from scripts.benchmarks.ours import ACROSS, OURS, Ours
from scripts.benchmarks.report import RATE, Row, Samples, Target, at_most_more, times_better

System = Ours | Buildbot | Shell
STAMP = "date +stamp=%s.%N; cat file"


def compared(work: str, unit: str, results: Mapping[str, Samples], target: Target) -> Row:
    peers = {name: samples for name, samples in results.items() if name not in (OURS, ACROSS, FLOOR)}
    return Row(work, unit, results[OURS], peers, target, results.get(FLOOR, ()))


def build(system: System, job: Job) -> str:
    """Returns the log."""
    started = system.trigger(job)
    system.wait([started])
    return b"".join(system.download(started)).decode()


def time_to_start(system: System, job: Job) -> float:
    """From just before the request to the clock reading of a STAMP job, which must have the newest commit."""
    content = os.urandom(16).hex()
    job.repository.commit({"file": f"{content}\n"})
    time.sleep(random.uniform(0.1, 0.2))  # out of step with any timer
    began = time.time()
    log = build(system, job)
    stamp = re.search(r"^stamp=([\d.]+)$", log, re.MULTILINE)
    assert stamp, log
    assert content in log.splitlines(), log
    return float(stamp[1]) - began


def latency(bench: Bench) -> Iterator[Row]:
    job = bench.new_job(STAMP)
    systems: dict[str, System] = {OURS: Ours(bench, [job]), FLOOR: Shell(bench, [job])}
    systems |= buildbots(bench, [job], both_drivers=True)
    if bench.database == MARIADB:
        systems[ACROSS] = Ours(bench, [job], across=True)

    def measure(system: System) -> float:
        return statistics.median(time_to_start(system, job) for _ in range(bench.size(7, 2)))

    for system in systems.values():
        time_to_start(system, job)
    results = bench.interleave({name: partial(measure, system) for name, system in systems.items()})
    yield compared("HTTP trigger to the first command, fetching one new commit", "s", results, times_better(3))
    if ACROSS in results:
        work = "Trigger on one instance, agent polling another"
        yield Row(work, "s", results[ACROSS], {"one instance": results[OURS]}, at_most_more(0.1, "s"))


def _builds_a_second(system: System, jobs: Sequence[Job]) -> float:
    began = time.perf_counter()
    builds = [system.trigger(job) for job in jobs]
    system.wait(builds)
    elapsed = time.perf_counter() - began
    system.check(builds)
    return len(jobs) / elapsed


def throughput(bench: Bench) -> Iterator[Row]:
    jobs = [bench.new_job("true") for _ in range(8)]
    systems: dict[str, System] = {OURS: Ours(bench, jobs, agents=2, slots=4), FLOOR: Shell(bench, jobs)}
    systems |= buildbots(bench, jobs, agents=2, slots=4)
    for system in systems.values():
        _builds_a_second(system, jobs * bench.size(2, 1))
    queue = jobs * bench.size(25, 2)
    results = bench.interleave({name: partial(_builds_a_second, system, queue) for name, system in systems.items()})
    work = f"{len(queue)} builds of checkout and `true`; 8 projects; 2 agents of 4 slots"
    yield compared(work, RATE, results, times_better(4))


def _imports_alone() -> float:
    script = "import flask, gevent, pydantic, pymysql, requests, psutil; print(psutil.Process().memory_info().rss)"
    return int(subprocess.check_output([sys.executable, "-c", script])) / 2**20


def memory(bench: Bench) -> Iterator[Row]:
    job = bench.new_job("true")
    systems: dict[str, Ours | Buildbot] = {OURS: Ours(bench, [job]), **buildbots(bench, [job])}

    def measure(system: Ours | Buildbot) -> tuple[float, float]:
        build(system, job)
        settle()
        return system.memory()

    results = bench.interleave({name: partial(measure, system) for name, system in systems.items()})
    for index, part in enumerate(("one manager worker", "one agent")):
        figures = {name: [pair[index] for pair in pairs] for name, pairs in results.items()}
        floor = {} if index else {FLOOR: [_imports_alone()]}
        yield compared(f"Idle memory after a build, {part}", "MB", figures | floor, times_better(1))
