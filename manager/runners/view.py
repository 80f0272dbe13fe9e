"""A runner as the API shows it."""

import json
from typing import Literal

from typing_extensions import TypedDict

from manager.db.session import Reader
from manager.runners import store
from manager.runners.store import Runner
from manager.web.replies import rfc3339
from shared.protocol import RunnerKind


class Described(TypedDict):
    """What the runner said of itself when it registered."""

    hostname: str | None
    ip: str | None
    os: str | None
    arch: str | None
    version: str | None
    workspaceRoot: str | None
    gitKeyRoot: str | None
    config: dict[str, int | str | None] | None


class RunnerView(Described):
    id: int
    kind: RunnerKind
    name: str
    status: Literal["online", "offline", "disabled"]
    health: Literal["healthy", "unhealthy", "unpatrolled"]
    healthCause: str | None
    enabled: bool
    labels: list[str]
    capacity: int
    runningTasks: int
    sandbox: str | None
    declining: str | None
    refusedReports: int
    lastHeartbeatAt: str | None
    createdAt: str | None


DESCRIBED = tuple(Described.__annotations__)


def describe_runners(db: Reader, runners: list[Runner], timeout_seconds: float) -> list[RunnerView]:
    now = db.now()
    running = store.count_unfinished_tasks(db, [runner.id for runner in runners])
    return [_describe(runner, runner.is_online(now, timeout_seconds), running.get(runner.id, 0)) for runner in runners]


def _describe(runner: Runner, is_online: bool, running_tasks: int) -> RunnerView:
    described: Described = dict.fromkeys(DESCRIBED) | json.loads(runner.description or "{}")
    return {
        "id": runner.id,
        "kind": runner.kind,
        "name": runner.name,
        "status": "online" if is_online else "offline" if runner.enabled else "disabled",
        "health": "unhealthy" if runner.unhealthy else "healthy" if runner.patrol_since else "unpatrolled",
        "healthCause": runner.unhealthy,
        "enabled": bool(runner.enabled),
        **described,
        "labels": json.loads(runner.labels),
        "capacity": runner.capacity,
        "runningTasks": running_tasks,
        "sandbox": runner.sandbox,
        "declining": runner.declining,
        "refusedReports": runner.refused_reports,
        "lastHeartbeatAt": rfc3339(runner.last_heartbeat_at),
        "createdAt": rfc3339(runner.created_at),
    }
