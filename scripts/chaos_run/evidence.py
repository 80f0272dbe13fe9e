"""The step that every task runs, and the check of what those steps left behind.

Steps append to one ledger, so the order of its lines is the order of events, whatever the manager believes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

LINES = 12


def step(ledger: Path) -> str:
    return f"""
        echo "start $TICKET $CICD_PROJECT $AGENT" >>{ledger}
        n=0
        while [ $n -lt {LINES} ]; do
            echo "$TICKET line $((n += 1))"
            [ $((n % 4)) != 0 ] || sleep "$PAUSE"
        done
        echo "$TICKET" >ticket
        echo "end $TICKET $CICD_PROJECT $AGENT" >>{ledger}
    """


def expected_log(ticket: str) -> list[str]:
    return [f"{ticket} line {number}" for number in range(1, LINES + 1)]


@dataclass
class Outcome:
    """What the manager says of one task."""

    ticket: str
    status: str
    log: list[str]
    artifact: str


@dataclass
class Evidence:
    """Each request to queue a task has a ticket of its own, and is sent once."""

    capacity: int
    accepted: set[str] = field(default_factory=set)
    unanswered: set[str] = field(default_factory=set)  # a fault hit the request, so the task may exist or not
    ledger: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def violations(self) -> list[str]:
        return [*self._check_runs(), *self._check_overlaps(), *self._check_outcomes()]

    def _check_runs(self) -> list[str]:
        events = Counter(tuple(line.split()[:2]) for line in self.ledger)
        stored = Counter(outcome.ticket for outcome in self.outcomes)
        found = []
        for ticket in sorted({*self.accepted, *stored, *(ticket for _, ticket in events)}):
            counts = stored[ticket], events["start", ticket], events["end", ticket]
            if ticket not in self.accepted and ticket not in self.unanswered:
                found.append(f"{ticket} was refused, yet it exists")
            elif counts != (1, 1, 1):
                found.append("{} was stored {} time(s), started {} and ended {}".format(ticket, *counts))
        return found

    def _check_overlaps(self) -> list[str]:
        found = []
        for ticket, project, agent, in_project, on_agent in self.starts():
            if in_project > 1:
                found.append(f"{ticket} started while {project} had another build")
            if on_agent > self.capacity:
                found.append(f"{ticket} took {agent} over its capacity")
        return found

    def starts(self) -> list[tuple[str, str, str, int, int]]:
        """Each start, with how many steps its project and its agent then had."""
        running: dict[str, int] = defaultdict(int)
        starts = []
        for event, ticket, project, agent in map(str.split, self.ledger):
            for place in (project, agent):
                running[place] += 1 if event == "start" else -1
            if event == "start":
                starts.append((ticket, project, agent, running[project], running[agent]))
        return starts

    def _check_outcomes(self) -> list[str]:
        found = []
        for outcome in self.outcomes:
            if outcome.status != "success":
                found.append(f"{outcome.ticket} is {outcome.status}")
            elif outcome.artifact != outcome.ticket:
                found.append(f"{outcome.ticket} has a wrong artifact: {outcome.artifact!r}")
            if outcome.log != expected_log(outcome.ticket):
                found.append(f"{outcome.ticket} has a wrong log: {outcome.log}")
        return found
