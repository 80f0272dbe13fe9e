"""Each case yields labels and figures."""

import filecmp
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from scripts.benchmarks.measure import bystander, peaks, spread
from tests.support.parts import wait_for
from tests.support.site import BIN, Site, clean_environment

Figures = Iterator[tuple[str, str]]
Json = dict[str, Any]


def _seconds(task: Json, field: str) -> float:
    return datetime.fromisoformat(task[field].replace("Z", "+00:00")).timestamp()


def _duration(task: Json) -> float:
    return _seconds(task, "finishedAt") - _seconds(task, "createdAt")


def _await_quietly(site: Site, tasks: list[Json]) -> list[Json]:
    """Asks seldom, so that asking is not what gets measured. Times come from the tasks themselves."""
    while any(site.call("GET", f"tasks?limit=1&status={status}")["total"] for status in ("queued", "running")):
        time.sleep(0.25)
    return [site.wait(task) for task in tasks]


def latency(site: Site) -> Figures:
    site.add_runner("agent")
    repository = site.add_repository()
    project = site.add_project("date +%s.%N; cat file", repository=repository)
    times = []
    for round_number in range(43):
        repository.commit({"file": str(round_number)})
        began = time.time()
        task = site.queue(project)
        time.sleep(0.2)
        stamp, content = site.printed(site.wait(task))
        assert content == str(round_number)
        times.append(float(stamp) - began)
    yield "Trigger to first command, one new commit", spread(times[3:])


def throughput(site: Site) -> Figures:
    for _ in range(2):
        site.add_runner("agent", capacity=4)
    projects = [site.add_project("true") for _ in range(8)]
    _await_quietly(site, [site.queue(project) for project in projects])
    began = time.time()
    tasks = _await_quietly(site, [site.queue(project) for _ in range(25) for project in projects])
    elapsed = max(_seconds(task, "finishedAt") for task in tasks) - began
    yield "200 builds; 8 projects; 2 agents of 4 slots", f"{len(tasks) / elapsed:.1f} a second"


def logs(site: Site) -> Figures:
    site.add_runner("agent")
    source = site.folder / "lines"
    project = site.add_project(f"cat {source}")
    for count in (1000, 1_000_000):
        with source.open("w") as file:
            file.writelines(
                f"{number:08d} compiling src/{os.urandom(16).hex()}.c {'.' * 21}\n" for number in range(count)
            )
        (task,) = _await_quietly(site, [site.queue(project)])
        yield (
            f"{count:,} lines of 80 bytes, trigger to stored",
            f"{_duration(task):.2f} s, {count / _duration(task):,.0f} a second",
        )
        began = time.perf_counter()
        downloaded = site.request("GET", f"tasks/{task['id']}/log", stream=True).raw.read()
        yield "  download as text", f"{time.perf_counter() - began:.2f} s"
        assert source.read_bytes() in downloaded
        env = clean_environment(CICD_URL=site.url, CICD_API_TOKEN=site.token)
        for options in ([], ["--follow"]):
            began = time.perf_counter()
            printed = subprocess.run(
                [BIN / "cicd", "logs", str(task["id"]), *options], env=env, stdout=subprocess.PIPE
            ).stdout
            yield f"  cicd logs {' '.join(options)}", f"{time.perf_counter() - began:.2f} s"
            assert printed == downloaded
        yield "  peak memory", peaks(site)


def live(site: Site) -> Figures:
    site.add_runner("agent")
    task = site.queue(site.add_project("for _ in $(seq 100); do date +%s.%N; sleep 0.037; done"))
    delays = []
    for name, _, data in site.events(task):
        if name == "log":
            delays += [time.time() - float(line["text"]) for line in data["items"] if line["source"] == "step 1"]
    assert len(delays) == 100
    yield "Line printed to line seen by a client", spread(delays)


def artifacts(site: Site) -> Figures:
    site.add_runner("agent")
    node = site.add_runner("node")
    source = site.folder / "blob"
    environments = [{"name": "live", "targets": [site.add_target(node)], "path": "app", "keep": 1}]
    project = site.add_project(
        f"[ -e copy ] && [ ! {source} -nt copy ] || cp {source} copy; ln copy blob",
        artifacts=[{"name": "blob", "path": "blob"}],
        environments=environments,
    )
    for megabytes in (1, 200, 1024):
        source.unlink(missing_ok=True)
        with source.open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(megabytes))
        _await_quietly(site, [site.queue(project)])  # copies it into the workspace
        os.sync()
        with bystander(site) as waits:
            (task,) = _await_quietly(site, [site.queue(project, environment="live")])
            wait_for(lambda: len(waits) > 2)
        assert filecmp.cmp(source, node.folder / "work/app/current/blob", shallow=False)
        yield f"{megabytes} MB of random bytes, trigger to live on a node", f"{_duration(task):.2f} s"
        yield "  other requests meanwhile", spread(waits, 99)
        yield "  peak memory", peaks(site)


def files(site: Site) -> Figures:
    site.add_runner("agent")
    node = site.add_runner("node")
    repository = site.add_repository(
        {f"site/{number % 50}/{number}.html": os.urandom(5000).hex() for number in range(5000)}
    )
    environments = [{"name": "live", "targets": [site.add_target(node)], "path": "app"}]
    project = site.add_project(
        "true", repository=repository, artifacts=[{"name": "site", "path": "site"}], environments=environments
    )
    _, task = _await_quietly(site, [site.queue(project, environment="live") for _ in range(2)])
    subprocess.run(["diff", "-r", repository.path / "site", f"{node.folder}/work/app/current/"], check=True)
    yield (
        "5,000 files, 50 MB, cached checkout to live",
        f"{_seconds(task, 'finishedAt') - _seconds(task, 'startedAt'):.2f} s",
    )


def ssh(site: Site) -> Figures:
    """Each lands a stored build again, with no hooks, so the figure is the landing alone."""
    site.add_runner("agent")
    host = site.add_ssh_host()
    small_files = {f"{number % 50}/{number}.html": os.urandom(5000).hex().encode() for number in range(5000)}
    for label, contents, count in (
        ("5,000 files, 50 MB", small_files, 1),
        ("one 100 MB jar", {"app.jar": os.urandom(100 << 20)}, 1),
        ("1 KB to 10 targets", {"file": os.urandom(1024)}, 10),
    ):
        source = site.folder / site.unique("source")
        for name, data in contents.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(data)
        paths = [site.folder / site.unique("srv") for _ in range(count)]
        targets = [{"target": site.add_target(host), "path": str(path)} for path in paths]
        environments = [{"name": "live", "targets": targets, "batch": 0}]
        build = site.build(
            site.add_project(f"cp -r {source} out", artifacts=[{"name": "a", "path": "out"}], environments=environments)
        )
        times = []
        for _ in range(4):
            os.sync()
            (task,) = _await_quietly(site, [site.call("POST", f"tasks/{build['id']}/deploy", {"environment": "live"})])
            times.append(_duration(task))
        for path in paths:
            subprocess.run(["diff", "-r", source, f"{path}/current/"], check=True)
        yield f"A stored build over SSH: {label}", f"{statistics.median(times[1:]):.2f} s"


CASES = {case.__name__: case for case in (latency, throughput, logs, live, artifacts, files, ssh)}
