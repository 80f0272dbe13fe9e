"""What a round finds, as it is sent to the manager and stored there.

Times are ages, so the runner's clock does not matter. A value that could not be found is None, and never 0.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from shared.models import Count, Message
from shared.patrol.period import Freshness
from shared.protocol import Machine, RunnerKind, clipped

MAX_LISTED = 30
MAX_REMARK_CHARACTERS = 300

_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

Verdict = Literal["ok", "warning"]
Remark = Annotated[str, clipped(MAX_REMARK_CHARACTERS), AfterValidator(lambda text: _BREAKS.sub(" ", text))]
Age = Annotated[int, Field(ge=-(10**12), le=10**12)]  # seconds
Items = Annotated[int, Field(ge=0, le=10**6)]


class Check(Message):
    model_config = ConfigDict(validate_assignment=True)

    status: Literal["ok", "failed"] = "ok"
    failure: Remark | None = None


class Outcomes(Message):
    success: Count = 0
    failed: Count = 0
    canceled: Count = 0


class Disk(Message):
    path: Remark
    used_bytes: Count
    free_bytes: Count
    short: bool = False  # of agent.minFreeMegabytes


class Usage(Check):
    outcomes: Outcomes | None = None  # of tasks, or of a node's phases, since the last recorded round
    disks: Annotated[list[Disk], Field(max_length=MAX_LISTED)] | None = None
    unwritable: Remark | None = None


class ToolVersion(Message):
    name: Remark
    status: Literal["ok", "failed", "absent", "pending"]
    text: Remark | None = None  # what it printed, or why that failed


class Versions(Check):
    running: Remark | None = None
    installed: Remark | None = None
    manager: Remark | None = None
    tools: Annotated[list[ToolVersion], Field(max_length=MAX_LISTED)] | None = None
    restart_due: bool | None = None
    restart_reason: Remark | None = None


class HeldLock(Message):
    kind: Literal["phase", "work"]
    name: Remark
    holder: Remark
    age_seconds: Age
    alive: bool


class Locks(Check):
    count: Items | None = None
    held: Annotated[list[HeldLock], Field(max_length=MAX_LISTED)] | None = None


class Pulse(Check):
    found: Freshness | None = None  # the patrol heartbeat before this round
    age_seconds: Age | None = None
    page_age_seconds: Age | None = None  # of the runner's last section, which should be the same
    loop: Literal["polling", "stuck", "stopped"] | None = None
    poll_age_seconds: Age | None = None
    period_seconds: Age | None = None
    timer_seconds: Age | None = None  # the period of an installed timer


class BacklogItem(Message):
    kind: Literal["work", "reports"]
    task_id: Count
    fail_count: Count = 0


class Backlog(Check):
    count: Items | None = None
    failing: Items | None = None
    listed: Annotated[list[BacklogItem], Field(max_length=MAX_LISTED)] | None = None


class Findings(Message):
    usage: Usage
    versions: Versions
    locks: Locks
    heartbeat: Pulse
    backlog: Backlog


class Briefing(Message):
    """What a round asks the manager first."""

    version: str
    stale_seconds: float
    rounds: int  # how many of this runner's have been recorded
    page_age_seconds: int | None = None
    # The usage snapshot. The manager keeps it, so that it advances exactly when a round is recorded.
    totals: Outcomes


class Round(Message):
    """Sending one again records nothing more."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    kind: RunnerKind
    machine: Machine
    after: Count | None = None  # the briefing's `rounds`; if another has been recorded since, this one is refused
    totals: Outcomes | None = None  # the next usage snapshot
    findings: Findings


class Recorded(Message):
    page: str
    verdict: Verdict
