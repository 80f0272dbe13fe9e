"""What this instance counts as it works. Under gunicorn the counts are in files that its workers share."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

disable_created_metrics()  # type: ignore[no-untyped-call]
_REGISTRY = CollectorRegistry()
_TASK_BUCKETS = (0.1, 0.5, 2, 10, 30, 60, 120, 300, 600, 1800, 3600)
_REQUEST_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2, 10, 30)

_finished = Counter("cicd_tasks_finished", "Tasks that ended", ["kind", "outcome"], registry=_REGISTRY)
_waits = Histogram(
    "cicd_queue_wait_seconds",
    "From a task's creation to its start",
    ["kind"],
    buckets=_TASK_BUCKETS,
    registry=_REGISTRY,
)
_durations = Histogram(
    "cicd_task_duration_seconds", "From a task's start to its end", ["kind"], buckets=_TASK_BUCKETS, registry=_REGISTRY
)
_requests = Histogram(
    "cicd_request_duration_seconds",
    "Until a reply begins; a long poll's wait is part of it",
    ["method", "route", "status"],
    buckets=_REQUEST_BUCKETS,
    registry=_REGISTRY,
)


def count_start(kind: str, waited_ms: int) -> None:
    _waits.labels(kind).observe(waited_ms / 1000)


def count_finish(kind: str, outcome: str, ran_ms: int | None) -> None:
    _finished.labels(kind, outcome).inc()
    if ran_ms is not None:
        _durations.labels(kind).observe(ran_ms / 1000)


def count_request(method: str, route: str, status: int, seconds: float) -> None:
    _request_histogram(method, route, status // 100).observe(seconds)


@cache
def _request_histogram(method: str, route: str, status_class: int) -> Histogram:
    return _requests.labels(method, route, f"{status_class}xx")


def counted() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_REGISTRY)
    return generate_latest(MultiProcessCollector(None))  # type: ignore[no-untyped-call]
