"""The leader closes the gate on runners whose rounds have stopped, and alerts on all that have turned unhealthy."""

from dataclasses import dataclass

from manager.db.session import Reader, Transaction, marks
from manager.monitor import gate, store
from manager.outbox.alerts import raise_alert
from manager.runners.store import Runner, awaited_since_before, find_runner
from manager.web.replies import rfc3339
from manager.web.services import Services
from shared.protocol import RunnerKind

ONE_AGENT = "The agent {name} is unhealthy, and gets no builds. {cause}"
ONE_NODE = "The node {name} is unhealthy, and gets no deploys. {cause}"
SEVERAL = "{count} runners are unhealthy, and get no new work: {names}. /monitor says why. {name}: {cause}"

_BATCH = 100
_MAX_NAMED = 20


@dataclass(frozen=True)
class _Turned:
    agent_id: int
    kind: RunnerKind
    name: str
    cause: str


def watch_runners(leader: Services) -> bool:
    db, now = leader.db, leader.db.read(Reader.now)
    cutoff = now - int(leader.config.patrol.stale_seconds * 1000)
    if has_listened_long_enough(leader) and (overdue := db.read(awaited_since_before, cutoff, _BATCH)):
        db.write(_close_gates, overdue, cutoff, leader.config.agent.heartbeat_timeout_seconds)
        return True
    if db.read(_is_alert_due, now, leader.config.patrol.period):
        db.write(_alert)
    if not leader.config.patrol.wiki:  # the mirror removes a page once it has removed its row
        for page in db.read(store.deserted_pages):
            db.write(store.remove_if_deserted, page)
    return False


def has_listened_long_enough(services: Services) -> bool:
    """Time in which the manager was down does not count, nor the heartbeat in which runners learn a new threshold."""
    config = services.config
    return services.uptime.seconds >= config.patrol.stale_seconds + config.agent.heartbeat_seconds


def _close_gates(tx: Transaction, overdue: list[Runner], cutoff: int, timeout_seconds: float) -> None:
    now = tx.now()
    for seen in overdue:
        runner = find_runner(tx, seen.kind, seen.id, lock=True)
        if not runner or runner.patrol_since is None or runner.patrol_since > cutoff:
            continue
        part = store.find_part(tx, runner.id)
        if part and part.recorded_at:
            found = f"Its patrol heartbeat is stale: its last round was recorded at {rfc3339(part.recorded_at)}."
        else:
            found = "Its patrol heartbeat is missing: no round of it has been recorded."
        advice = f"`cicd-{runner.kind} patrol` on its host shows why."
        gate.set_health(
            tx, runner, f"{found} {advice if runner.is_online(now, timeout_seconds) else 'It went offline.'}"
        )


def _is_alert_due(db: Reader, now: int, period: int) -> bool:
    """One cause strikes runners up to a period apart, so the alert waits that long for any that has yet to report."""
    first = db.value("SELECT MIN(created_at) FROM patrol_alert")
    if first is None:
        return False
    return now - first > (period + 1) * 1000 or not awaited_since_before(db, first - 1, limit=1)


def _alert(tx: Transaction) -> None:
    sql = "SELECT agent_id, kind, name, cause FROM patrol_alert JOIN agent ON id = agent_id"
    turned = tx.records(_Turned, f"{sql} ORDER BY patrol_alert.created_at, id LIMIT 20000")
    ids = [each.agent_id for each in turned]
    if not tx.execute(f"DELETE FROM patrol_alert WHERE agent_id IN ({marks(ids)})", *ids):
        return  # another leader has raised it
    first = turned[0]
    if len(turned) == 1:
        text = ONE_AGENT if first.kind == "agent" else ONE_NODE
        raise_alert(tx, "runner_unhealthy", text, name=first.name, cause=first.cause)
    else:
        names = ", ".join(each.name for each in turned[:_MAX_NAMED]) + ", …" * (len(turned) > _MAX_NAMED)
        raise_alert(tx, "runner_unhealthy", SEVERAL, count=len(turned), names=names, name=first.name, cause=first.cause)
