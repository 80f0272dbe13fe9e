"""The directory and a machine's page, as the API shows them."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from typing_extensions import TypedDict

from manager.db.session import Reader
from manager.monitor import store
from manager.monitor.store import Found, Member, Page, Section
from manager.monitor.watch import has_listened_long_enough
from manager.web.replies import rfc3339
from manager.web.services import Services
from shared.patrol.messages import Findings, Verdict
from shared.patrol.period import Freshness, freshness
from shared.patrol.reading import Level, fault_of, statements
from shared.protocol import RunnerKind

State = TypeVar("State", bound=str)

MAX_RUNNERS_SHOWN = 50
_WORST_FIRST = ("stale", "missing", "failed", "warning", "fresh", "ok")


class Standing(TypedDict):
    """Of a runner; or of a machine, with the worst verdicts and the summed counts of its runners."""

    heartbeat: Found  # as the last round found it before writing
    current: Freshness  # as of now
    verdict: Verdict | None  # of the last round
    health: Literal["healthy", "unhealthy"]
    cause: str | None  # of being unhealthy, or else of the warning
    restartDue: bool
    lastPatrolAt: str | None
    lastPatrolFlagged: bool  # the heartbeat's time was far from the page's
    backlog: int | None  # null if it could not be counted
    failing: int | None
    idle: bool


class PatrolRunnerView(Standing):
    id: int
    kind: RunnerKind
    name: str


class MachineView(Standing):
    page: str
    host: str
    account: str
    runners: list[PatrolRunnerView]  # the worst first
    runnerCount: int


class StatementView(TypedDict):
    check: str
    level: Level
    text: str


class SectionView(TypedDict):
    seq: int
    roundId: str
    runnerId: int
    runnerKind: RunnerKind
    runnerName: str
    recordedAt: str | None
    verdict: Verdict
    changed: bool
    fault: str | None  # what closed the gate
    statements: list[StatementView]  # the findings in words
    findings: Findings


def describe_machines(db: Reader, pages: list[Page], services: Services) -> list[MachineView]:
    """Leaves out a page that has no runner."""
    now, members = db.now(), store.members_of(db, pages)
    threshold, counts = services.config.patrol.stale_seconds, has_listened_long_enough(services)

    def current(member: Member) -> Freshness:
        found = freshness(None if member.recorded_at is None else (now - member.recorded_at) / 1000, threshold)
        return "fresh" if found == "stale" and not (counts or member.unhealthy) else found

    return [
        _machine(page, [_runner(member, current(member)) for member in members[page.hash]])
        for page in pages
        if members[page.hash]
    ]


def _runner(member: Member, current: Freshness) -> PatrolRunnerView:
    backlog, failing = (member.backlog, member.failing) if member.rounds else (0, 0)
    return {
        "id": member.agent_id,
        "kind": member.kind,
        "name": member.name,
        "heartbeat": member.heartbeat,
        "current": current,
        "verdict": member.verdict,
        "health": "unhealthy" if member.unhealthy else "healthy",
        "cause": member.unhealthy or member.concern,
        "restartDue": bool(member.restart_due),
        "lastPatrolAt": rfc3339(member.recorded_at),
        "lastPatrolFlagged": bool(member.drifted),
        "backlog": backlog,
        "failing": failing,
        "idle": current == "fresh" and backlog == 0 and not member.unhealthy,
    }


def _machine(page: Page, runners: list[PatrolRunnerView]) -> MachineView:
    runners.sort(key=lambda runner: (runner["health"] == "healthy", not runner["cause"], runner["id"]))
    worst, verdicts = runners[0], [runner["verdict"] for runner in runners if runner["verdict"]]
    kind = f" ({worst['kind']})" * any(runner["name"] == worst["name"] for runner in runners[1:])
    return {
        "page": page.name,
        "host": page.host,
        "account": page.account,
        "heartbeat": _worst(runner["heartbeat"] for runner in runners),
        "current": _worst(runner["current"] for runner in runners),
        "verdict": _worst(verdicts) if verdicts else None,
        "health": worst["health"],
        "cause": worst["cause"] and f"{worst['name']}{kind}: {worst['cause']}",
        "restartDue": any(runner["restartDue"] for runner in runners),
        "lastPatrolAt": max(runner["lastPatrolAt"] or "" for runner in runners) or None,
        "lastPatrolFlagged": any(runner["lastPatrolFlagged"] for runner in runners),
        "backlog": _sum([runner["backlog"] for runner in runners]),
        "failing": _sum([runner["failing"] for runner in runners]),
        "idle": all(runner["idle"] for runner in runners),
        "runners": runners[:MAX_RUNNERS_SHOWN],
        "runnerCount": len(runners),
    }


def _worst(states: Iterable[State]) -> State:
    return min(states, key=_WORST_FIRST.index)


def _sum(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def describe_section(section: Section) -> SectionView:
    findings = section.unpack()
    return {
        "seq": section.seq,
        "roundId": section.round_id,
        "runnerId": section.runner_id,
        "runnerKind": section.runner_kind,
        "runnerName": section.runner_name,
        "recordedAt": rfc3339(section.recorded_at),
        "verdict": section.verdict,
        "changed": bool(section.changed),
        "fault": fault_of(findings),
        "statements": [{"check": each.check, "level": each.level, "text": each.text} for each in statements(findings)],
        "findings": findings,
    }
