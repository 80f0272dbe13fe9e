"""Every message between a runner and the manager. docs/protocol.md shows the calls that carry them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictInt, field_validator, model_validator

from shared.config import HttpUrl
from shared.models import (
    Capacity,
    Count,
    Document,
    Id,
    Label,
    Labels,
    Line,
    Message,
    Name,
    RelativePath,
    Script,
    Variables,
    Word,
    check_relative_path,
)

PROTOCOL_VERSION = 1
TOKEN_HEADER = "X-Agent-Token"
SESSION_HEADER = "X-Agent-Session"
SHA256_HEADER = "X-Content-Sha256"
MAX_BATCH_BYTES = 1_000_000
MAX_MESSAGE_CHARACTERS = 2000

RunnerKind = Literal["agent", "node"]
Phase = Literal["checkout", "build", "upload", "deploy", "start"]
Outcome = Literal["success", "failed", "canceled"]
RelayPhase = Literal["upload", "deploy", "migrate", "start", "revert", "finish"]
# These tidy up after a cancel, so a cancel does not stop them.
CLOSING_PHASES: tuple[RelayPhase, ...] = ("revert", "finish")

Ids = Annotated[list[Id], Field(max_length=10_000)]
Timeout = Annotated[int, Field(ge=1, le=7 * 86_400)]
Timestamp = Annotated[int, Field(ge=0, lt=253_402_300_800_000)]  # milliseconds, on the manager's clock
# Clipped, not refused: a long error text must never cost a task its result.
Note = Annotated[str, AfterValidator(lambda text: text[:MAX_MESSAGE_CHARACTERS])]


# The parts of a project that runners act on.


class Step(Document):
    name: Label | None = None
    type: Literal["shell"] = "shell"
    run: Script
    shell: Literal["sh", "bash"] = "sh"
    sub_dir: RelativePath = ""
    env: Variables = {}
    timeout_seconds: Timeout = 3600


class Artifact(Document):
    name: Name
    path: Annotated[Line, Field(min_length=1), AfterValidator(check_relative_path)]
    to: RelativePath = ""
    rename: Label | None = Field(default=None, alias="as")
    exclude: Annotated[list[Line], Field(max_length=100)] = []
    store: bool = True

    @field_validator("rename")
    @classmethod
    def _check_file_name(cls, name: str | None) -> str | None:
        if name and ("/" in name or name in (".", "..")):
            raise ValueError("must be a file name; put its folder in `to`")
        return name


class Health(Document):
    url: HttpUrl | None = None
    run: Script | None = None
    timeout_seconds: Timeout = 60

    @model_validator(mode="after")
    def _check_one_kind(self) -> "Health":
        if (self.url is None) == (self.run is None):
            raise ValueError("needs exactly one of `url` and `run`")
        return self


def _check_path_in_release(path: str) -> str:
    if path.strip("./") == "" or path.startswith("/") or ".." in path.split("/"):
        raise ValueError("must be a path inside the release, such as logs/ or config/local.ini")
    return check_relative_path(path) + "/" * path.endswith("/")


PathInRelease = Annotated[Line, AfterValidator(_check_path_in_release)]


class Landing(Document):
    """How a release is put into service on a target."""

    env: Variables = {}
    env_file: PathInRelease | None = None
    shared: Annotated[list[PathInRelease], Field(max_length=100)] = []
    prepare: Script | None = None
    migrate: Script | None = None
    stop: Script | None = None
    start: Script | None = None
    health: Health | None = None
    after: Script | None = None
    hook_timeout_seconds: Timeout = 600
    keep: int = Field(default=5, ge=1, le=1000)


# Identity and liveness. Repeating any of these calls is harmless.


class Register(Message):
    """Sent at every start. It supersedes any older process that has the same token."""

    kind: RunnerKind
    protocol: int = PROTOCOL_VERSION
    name: Word | None = None
    hostname: Word | None = None
    ip: Word | None = None
    os: Word | None = None
    arch: Word | None = None
    version: Word | None = None
    labels: Labels | None = None
    capacity: Capacity | None = None
    running_tasks: Ids | None = None
    # A node may have finished one phase of a task and died in another, so it also lists commands.
    running_commands: Ids | None = None
    workspace_root: Line | None = None
    git_key_root: Line | None = None
    config: Annotated[dict[Word, StrictInt | Line | None], Field(max_length=50)] | None = None


class Registered(Message):
    agent_id: int
    session: str
    heartbeat_seconds: float
    command_wait_seconds: float
    offline_timeout_seconds: float
    server_time: str


class FromRunner(Message):
    agent_id: Id


class Heartbeat(FromRunner):
    running_tasks: Ids | None = None
    declining: Note | None = None  # why the runner takes no new work for now
    refused_reports: Count = 0


class Cancellations(Message):
    """The reply to a heartbeat and to reports: tasks that the runner must stop."""

    canceled: list[int]


# Commands. One is offered until it is acknowledged, and work starts only after that.


class Poll(FromRunner):
    wait: float | None = Field(default=None, ge=1, le=60)


class Command(Message):
    id: int
    type: str
    payload: dict[str, Any]


class Commands(Message):
    items: list[Command]


class Ack(FromRunner):
    status: Literal["acked", "rejected"]
    message: Note | None = None


class CancelTask(Message):
    task_id: int


class TaskCommand(Message):
    task_id: int
    max_log_bytes: int


class Checkout(Message):
    url: str
    ref: str | None  # None is the remote's HEAD
    commit: str | None
    depth: int | None
    cache: bool


class DeployTarget(Message):
    id: int
    name: str


class Deploy(Message):
    environment: str
    targets: list[DeployTarget]
    batch: int
    migrates: bool


class RunTask(TaskCommand):
    project_id: int
    checkout: Checkout
    variables: dict[str, str]  # for every step; a step's own `env` goes over them
    overrides: dict[str, str]  # parameters and the platform's variables, which go over both
    steps: list[Step]
    artifacts: list[Artifact]
    deploy: Deploy | None = None


class Archive(Message):
    seq: int  # 0 is kept for an image; artifacts count from 1 in the project's order
    name: str
    to: str
    size: int
    sha256: str


class Release(Message):
    """One attempt to land a build on one target."""

    name: str
    path: str
    turn: int  # rises with each deploy to the environment; a target refuses a lower one
    owner: str  # identifies the environment that the path belongs to
    owner_label: str
    landing: Landing
    variables: dict[str, str]


class RunDeploy(TaskCommand):
    """The manager composes this from the task's snapshot. An agent chooses only target and phase."""

    phase: RelayPhase
    target: str
    release: Release
    archives: list[Archive]


# Reports. A runner numbers those of each command from 1, and the manager drops a number it has seen.


class LogBlock(Message):
    type: Literal["log"] = "log"
    number: Id = 1
    time: Timestamp
    source: Word
    text: str  # whole lines, each ending in \n


class Timed(Message):
    name: Word
    status: Literal["pending", "running", "success", "failed", "canceled", "skipped", "reverted"] = "pending"
    started_at: Timestamp | None = None
    duration_ms: Count | None = None


class StepState(Timed):
    exit_code: int | None = None


class TargetState(Timed):
    message: Note | None = None


class Status(Message):
    """What changed in a task. With an `outcome` it is the result, and the last report."""

    type: Literal["status"] = "status"
    number: Id = 1
    outcome: Outcome | None = None
    reason: Annotated[str, Field(max_length=64)] | None = None
    phase: Phase | None = None
    progress: int | None = Field(default=None, ge=0, le=100)
    message: Note | None = None
    ref: Line | None = None
    commit: Annotated[str, Field(max_length=64)] | None = None
    commit_message: Note | None = None
    steps: Annotated[list[StepState], Field(max_length=1000)] | None = None
    targets: Annotated[list[TargetState], Field(max_length=1000)] | None = None


Report = Annotated[LogBlock | Status, Field(discriminator="type")]


class Reports(FromRunner):
    command_id: Id
    reports: list[Report]


class PhaseResult(Message):
    ok: bool
    message: Note = ""
    reason: Annotated[str, Field(max_length=64)] | None = None
    artifacts: Annotated[list[Word], Field(max_length=1000)] | None = None
    duration_ms: Count = 0


class DeployResult(PhaseResult, FromRunner):
    """A node's answer to `run_deploy`. The first one counts."""

    task_id: Id
    command_id: Id
    phase: RelayPhase


class Relay(FromRunner):
    """The agent asks for one phase on one target. Asking again waits for the same command."""

    target_id: Id
    phase: RelayPhase
    wait: float = Field(default=25, ge=0, le=60)
