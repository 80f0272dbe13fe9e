"""Which agent takes a task, or why none can. The dispatcher and `queueReason` use the same rule."""

from dataclasses import dataclass
from typing import Literal

from manager.db.session import Reader

QueueReason = Literal["project_running", "agent_busy", "agent_offline"]


@dataclass
class Candidate:
    id: int
    capacity: int
    declining: str | None
    load: int

    @property
    def has_room(self) -> bool:
        return self.declining is None and self.load < self.capacity


def online_agents(db: Reader, timeout_seconds: float) -> list[Candidate]:
    return db.records(
        Candidate,
        "SELECT id, capacity, declining, (SELECT COUNT(*) FROM task WHERE agent_id = agent.id AND status = 'running')"
        " FROM agent WHERE kind = 'agent' AND enabled = 1 AND online_at >= NOW_MS() - ?",
        int(timeout_seconds * 1000),
    )


def choose_agent(online: list[Candidate]) -> Candidate | QueueReason:
    if not online:
        return "agent_offline"
    free = [candidate for candidate in online if candidate.has_room]
    return min(free, key=lambda candidate: (candidate.load, candidate.id)) if free else "agent_busy"
