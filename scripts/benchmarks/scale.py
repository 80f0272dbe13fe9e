"""Many runners, large files, and the client's start."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import click

from scripts.benchmarks.bench import Bench, write_random
from scripts.benchmarks.builds import STAMP, build, time_to_start
from scripts.benchmarks.deploys import SHIP, check_same, find_made
from scripts.benchmarks.logs import check_log, write_lines
from scripts.benchmarks.measure import (
    bystander,
    cpu_seconds,
    forget_peaks,
    megabytes,
    peak_megabytes,
    settle,
    timed,
    workers,
)
from scripts.benchmarks.ours import OURS, Ours
from scripts.benchmarks.report import Row, at_most, percentile, within
from scripts.benchmarks.simulated import simulate
from scripts.benchmarks.sql import Sql, config_of
from tests.support.site import Site

_FLAT = 1.25


def fleet(bench: Bench) -> Iterator[Row]:
    count, job = bench.size(5000, 200), bench.new_job(STAMP)
    ours = Ours(bench, [job])  # the real agent has the lowest id, so it gets every build
    site = ours.site
    idle = [time_to_start(ours, job) for _ in range(bench.size(42, 7))][2:]
    forget_peaks(site.manager)

    context = multiprocessing.get_context("fork")
    pipe, far_end = context.Pipe()
    simulator = context.Process(target=simulate, args=(site.port, site.token, count, far_end))
    simulator.start()
    far_end.close()
    bench.cleanup.callback(simulator.join)
    bench.cleanup.callback(simulator.kill)
    pipe.recv()

    manager = [site.manager.process.pid, *workers(site.manager)]
    spenders = {"The manager": manager, "The simulator": [simulator.pid]}
    spent = {name: cpu_seconds(pids) for name, pids in spenders.items()}
    began, loaded = time.monotonic(), []
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_ever_troubled, site, began + bench.fleet_seconds)
        while not watching.done():
            loaded.append(time_to_start(ours, job))
            time.sleep(1)
    elapsed = time.monotonic() - began
    for name, pids in spenders.items():
        click.echo(f"{name} used {(cpu_seconds(pids) - spent[name]) / elapsed:.2f} cores.", err=True)
    pipe.send(None)
    calls, failures = pipe.recv()
    click.echo(f"Calls: {dict(calls)}. Failures: {dict(failures)}.", err=True)
    assert calls.keys() == {"poll", "heartbeat", "patrol"}

    work = f"{count:,} simulated runners for {bench.fleet_seconds:g} s"
    yield Row(f"{work}: ever offline or unhealthy", "", [len(watching.result())], target=at_most(0, ""))
    yield Row("Their failed calls", "", [failures.total()], target=at_most(0, ""))
    peak = sum(megabytes(pid, "VmHWM") for pid in manager)
    yield Row("Peak memory of all the manager's processes", "MB", [peak], target=at_most(400, "MB"))
    high, usual = percentile(loaded, 95), percentile(idle, 95)
    yield Row("Trigger to command meanwhile, p95", "s", [high], {"idle": [usual]}, within(3))


def _ever_troubled(site: Site, until: float) -> set[tuple[int]]:
    """By the manager's own rule, but read from the database, since listing them all would be a load of its own."""
    timeout, found = config_of(site).agent.heartbeat_timeout_seconds, set()
    with closing(Sql(site)) as sql:
        while time.monotonic() < until:
            silent = f"COALESCE(online_at, 0) < {(time.time() - timeout) * 1000:.0f}"
            found.update(sql.run(f"SELECT id FROM agent WHERE {silent} OR unhealthy IS NOT NULL"))
            time.sleep(1)
    return found


def large(bench: Bench) -> Iterator[Row]:
    source = bench.new_folder() / "lines"
    shipping, printing = bench.new_job(SHIP), bench.new_job(f"cat {source}")
    ours = Ours(bench, [printing])
    landed = ours.add_shipping(shipping)
    made = find_made(ours, shipping)

    def ship() -> None:
        ours.wait([ours.trigger(shipping)])
        check_same(made, landed)

    def print_and_read() -> None:
        task = ours.trigger(printing)
        ours.wait([task])
        check_log(ours.download(task), source)

    size, lines = bench.size(2048, 30), bench.size(10_000_000, 100_000)
    yield from _stays_flat(ours.site, f"A {size:,} MB artifact", size, partial(write_random, made), ship)
    yield from _stays_flat(ours.site, f"A {lines:,}-line log", lines, partial(write_lines, source), print_and_read)


def _stays_flat(
    site: Site, title: str, size: int, prepare: Callable[[int], object], work: Callable[[], None]
) -> Iterator[Row]:
    programs, peaks = [site.manager, *site.runners], []
    for amount in (size // 10, size):
        prepare(amount)
        settle()
        for program in programs:
            forget_peaks(program)
        with bystander(site) as waits:
            elapsed = timed(work)
        peaks.append(list(map(peak_megabytes, programs)))
    yield Row(f"{title}, from the trigger until read back", "s", [elapsed])
    for program, tenth, whole in zip(programs, *peaks, strict=True):
        yield Row(f"Peak memory of the {program.name}", "MB", [whole], {"a tenth of it": [tenth]}, within(_FLAT))
    yield Row("Other requests meanwhile, p99", "s", [percentile(waits, 99)], target=at_most(0.1, "s"))


def client(bench: Bench) -> Iterator[Row]:
    job = bench.new_job("true")
    ours = Ours(bench, [job])
    for _ in range(bench.size(20, 2)):
        build(ours, job)

    def status() -> None:
        assert "success" in ours.site.cicd("status").stdout

    def imports() -> None:
        subprocess.run([sys.executable, "-c", "import click, requests"], check=True)

    def measure(command: Callable[[], None]) -> float:
        return statistics.median(timed(command) for _ in range(bench.size(7, 3)))

    floor = "importing click and requests"
    results = bench.interleave({OURS: partial(measure, status), floor: partial(measure, imports)})
    yield Row("`cicd status`", "s", results[OURS], {floor: results[floor]}, within(1.3))
