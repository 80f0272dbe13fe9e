"""How long a cluster with default settings takes to get over each fault."""

import random
import time
from collections.abc import Iterator

from scripts.benchmarks.measure import timed
from scripts.benchmarks.report import percentile
from tests.support.cluster import Cluster, frozen
from tests.support.minio import MinioServer
from tests.support.parts import wait_for

Figures = Iterator[tuple[str, str]]


def _span(seconds: list[float]) -> str:
    return f"{min(seconds):.2f} to {max(seconds):.2f} s ({len(seconds)} times)"


def takeovers(cluster: Cluster) -> Figures:
    def replace(kill: bool) -> float:
        for instance in cluster.instances:
            wait_for(instance.is_whole)
        time.sleep(random.uniform(0, 1))
        (_, worker), lease = cluster.leader(), cluster.lease()
        if kill:
            worker.kill()
            return timed(lambda: cluster.wait_for_new_leader(lease))
        with frozen(worker):
            return timed(lambda: cluster.wait_for_new_leader(lease))

    yield "A killed leader is replaced", _span([replace(kill=True) for _ in range(10)])
    yield "A frozen leader is replaced", _span([replace(kill=False) for _ in range(2)])


def triggers(cluster: Cluster) -> Figures:
    """Across instances, a task is one wake-up away from the leader, and its command another from the poll."""
    leading, _ = cluster.leader()
    other = next(each for each in cluster.instances if each is not leading)
    project = cluster.add_project("date +%s.%N")
    for label, instance in (("the leading instance", leading), ("the other instance", other)):
        agent, times = cluster.add_runner("agent", url=instance.url), []
        for _ in range(43):
            began = time.time()
            task = cluster.via(instance, "POST", f"projects/{project['id']}/tasks", {}).json()
            time.sleep(random.uniform(0.3, 0.35))
            times.append(float(cluster.printed(cluster.wait(task))[0]) - began)
        cluster.call("PUT", f"agents/{agent.id}", {"enabled": False})
        middle, high = (percentile(times[3:], rank) * 1000 for rank in (50, 95))
        yield f"Trigger to first command; caller and agent on {label}", f"{middle:.0f} ms (p95 {high:.0f} ms)"


def outages(cluster: Cluster, minio: MinioServer) -> Figures:
    cluster.add_runner("agent")
    build = cluster.build(cluster.add_project("echo >out", artifacts=[{"name": "out", "path": "out"}]))

    def refusals(path: str) -> str:
        def ask() -> None:
            assert cluster.request("GET", path).status_code == 503

        first = timed(ask)
        return f"{first:.2f} s; the slowest of the next ten {max(timed(ask) for _ in range(10)):.2f} s"

    def recovery(path: str) -> str:
        def works() -> bool:
            return all(cluster.via(instance, "GET", path).ok for instance in cluster.instances * 4)

        return f"{timed(lambda: wait_for(works)):.2f} s"

    download = f"tasks/{build['id']}/artifacts/out"
    for name, server, path in (("database", cluster.database, "tasks"), ("S3", minio, download)):
        server.stop()
        yield f"503 with the {name} killed", refusals(path)
        server.start()
        yield "  from its return until all is served", recovery(path)
        with frozen(server.process):
            yield f"503 with the {name} frozen", refusals(path)
        yield "  from its return until all is served", recovery(path)
