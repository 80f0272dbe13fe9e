"""The daemon that agent and node both are: register, heartbeat, poll, and run what is acknowledged."""

import logging
import platform
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from pydantic import ValidationError

from shared import host
from shared.errors import SetupError
from shared.models import Message
from shared.patrol.grounds import Grounds, this_machine
from shared.patrol.messages import BacklogItem
from shared.patrol.rounds import Patrol
from shared.patrol.schedule import Schedule
from shared.patrol.vitals import PUBLISH_SECONDS, Ledger
from shared.processes import Stopped, Supervisor
from shared.protocol import (
    Ack,
    CancelTask,
    Command,
    CommandResult,
    Commands,
    Heartbeat,
    HeartbeatReply,
    Register,
    Registered,
)
from shared.runner.client import MAX_BACKOFF_SECONDS, Dismissed, ManagerClient, Refused, Unreachable, retry
from shared.runner.config import state_folder
from shared.runner.job import Context, Errand, Job, JobContext, ending_for
from shared.runner.outbox import Outbox
from shared.runner.role import Rejection, Role
from shared.version import VERSION

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_TICK_SECONDS = 0.05
_GOODBYE_SECONDS = 2
_SHORT_POLL_SECONDS = 1


def _cancel(running: list[tuple[Job, threading.Event]], task_ids: list[int]) -> None:
    for job, stop in running:
        if job.task_id in task_ids and job.cancelable:
            stop.set()


class Daemon:
    def __init__(self, grounds: Grounds, role: Role, config_digest: str) -> None:
        self._role = role
        work_dir = role.settings.work_dir
        host.hold_lock(
            grounds.daemon_lock,
            f"Another cicd-{role.kind} is using {work_dir}. Stop it, or give this one its own {role.kind}.workDir.",
        )
        state = state_folder(role.settings, role.kind)
        state.mkdir(mode=0o700, exist_ok=True)
        self._client = ManagerClient(grounds.config.server)
        self._supervisor = Supervisor(state / "processes")
        self._outbox = Outbox(state / "outbox", self._client, self._cancel_command)
        self._halted = self._outbox.halted
        self._lock = threading.Lock()
        self._jobs: dict[int, tuple[Job, threading.Event]] = {}
        self._done: deque[int] = deque(maxlen=1000)
        self._signals = 0
        self._fatal: BaseException | None = None
        self._outage: str | None = None
        self._poll_failed = False
        self._ledger = Ledger(grounds, config_digest, self._backlog)
        self._ledger.publish()
        self._patrol = Patrol(grounds, self._client, self._ledger.vitals)
        self._schedule = Schedule(self._patrol, self._ledger.loop, self._halted)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._count_signal)
        if leftovers := self._supervisor.end_leftovers():
            log.warning("Ended what was left of %d command(s) that the previous process ran.", leftovers)
        self._role.tidy()
        self._spawn(self._keep_house)
        self._spawn(self._connect)
        self._spawn(self._publish_vitals)
        while not (self._signals or self._fatal):
            time.sleep(_TICK_SECONDS)
        self._wind_down()
        self._ledger.publish()
        if isinstance(self._fatal, Refused):
            raise SetupError(str(self._fatal))
        if self._fatal:
            raise self._fatal

    def _keep_house(self) -> None:
        while True:
            try:
                self._role.keep_house()
            except OSError as error:
                log.warning("Housekeeping failed: %s", error)
            if self._halted.wait(86_400):
                return

    def _publish_vitals(self) -> None:
        while not self._halted.wait(PUBLISH_SECONDS):
            self._ledger.publish()

    def _backlog(self) -> list[BacklogItem]:
        return [
            BacklogItem(
                kind="work" if stream.command_id in self._jobs else "reports",
                task_id=stream.task_id,
                fail_count=stream.failures,
            )
            for stream in self._outbox.streams()
        ]

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _wind_down(self) -> None:
        if self._jobs and not self._fatal:
            log.info("Finishing %d running job(s) before exiting. A second signal cancels them.", len(self._jobs))
        if self._client.agent_id and not self._fatal:
            self._spawn(self._say_goodbye).join(_GOODBYE_SECONDS)
        while self._jobs:
            if self._fatal or self._signals > 2:
                self._halted.set()
            if self._fatal or self._signals > 1:
                for _, stop in self._running():
                    stop.set()
            time.sleep(_TICK_SECONDS)
        if self._client.agent_id and not self._fatal and not self._outbox.flush():
            log.warning("Some reports are undelivered. They stay in the outbox for the next start.")
        self._halted.set()

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        """A loop that dies takes the process with it: a runner must not look alive and do nothing."""

        def guarded() -> None:
            try:
                work()
            except Stopped:
                pass
            except BaseException as error:
                self._fatal = self._fatal or error

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _call(self, attempt: Callable[[], Result]) -> Result:
        result = retry(attempt, self._halted, self._note_outage)
        if self._outage:
            self._outage = None
            log.info("The manager answers again.")
        return result

    def _note_outage(self, error: Unreachable) -> None:
        if self._outage != str(error):
            self._outage = str(error)
            log.warning("%s. Trying again until it works.", self._outage.rstrip("."))

    def _connect(self) -> None:
        registered = self._call(self._register)
        server_time = datetime.fromisoformat(registered.server_time.replace("Z", "+00:00"))
        self._client.begin_session(registered.agent_id, registered.session, server_time.timestamp())
        log.info("Registered with %s as %s %d.", self._client.url, self._role.kind, registered.agent_id)
        self._outbox.send_leftovers()
        self._schedule.hear(registered.patrol_stale_seconds)
        self._spawn(lambda: self._beat(registered))
        self._spawn(self._schedule.run)
        self._spawn(lambda: self._schedule.look_up_tools(self._supervisor))
        while True:
            for command in self._call(lambda: self._poll(registered.command_wait_seconds)):
                self._handle(command)

    def _poll(self, wait_seconds: float) -> list[Command]:
        """After a failure the poll is short, so that the patrol soon sees one complete."""
        wait_seconds, self._poll_failed = _SHORT_POLL_SECONDS if self._poll_failed else wait_seconds, True
        commands = self._client.get("commands", Commands, wait_seconds)
        self._poll_failed = False
        self._ledger.loop.note_poll()
        return commands.items if commands else []

    def _register(self) -> Registered:
        settings = self._role.settings
        finished = [stream for stream in self._outbox.streams() if stream.has_result]
        registration = Register(
            kind=self._role.kind,
            name=settings.name,
            hostname=socket.gethostname(),
            ip=settings.ip or host.outward_ipv4(),
            os=platform.system().lower(),
            arch=platform.machine(),
            version=VERSION,
            labels=settings.labels or None,
            running_tasks=[stream.task_id for stream in finished],
            running_commands=[stream.command_id for stream in finished],
            patrols_on=this_machine(),
            **self._role.describe(),
        )
        if registered := self._client.post("register", registration, Registered):
            return registered
        raise Unreachable(f"{self._client.url} did not answer as a manager does; check server.url")

    def _beat(self, registered: Registered) -> None:
        period = min(registered.heartbeat_seconds, self._role.settings.heartbeat_seconds)
        busy_period = min(period, self._role.busy_heartbeat_seconds or period)
        last = time.monotonic()
        while not self._halted.wait(busy_period):
            if self._jobs or time.monotonic() - last > period - busy_period / 2:
                self._call(self._heartbeat)
                last = time.monotonic()
                self._ledger.loop.note_heartbeat(period, self._longest_poll(registered))

    def _longest_poll(self, registered: Registered) -> float:
        """One poll may get lost on the way. A short threshold asks for less patience with that."""
        lost = min(self._patrol.grounds.config.server.timeout_seconds, self._patrol.period)
        return registered.command_wait_seconds + lost + MAX_BACKOFF_SECONDS + _SHORT_POLL_SECONDS

    def _heartbeat(self) -> None:
        # Jobs first: a job's stream exists before the job is gone, so no task slips between the two.
        running = self._running()
        tasks = {job.task_id for job, _ in running} | {stream.task_id for stream in self._outbox.streams()}
        heartbeat = Heartbeat(
            agent_id=self._client.agent_id,
            running_tasks=sorted(tasks),
            declining="It is shutting down." if self._signals else self._role.excuse(),
            stopping=bool(self._signals),
            refused_reports=self._outbox.refused_count(),
            patrols=True,
        )
        if reply := self._client.post("heartbeat", heartbeat, HeartbeatReply):
            self._schedule.hear(reply.patrol_stale_seconds, reply.unhealthy)
            _cancel(running, reply.canceled)  # not a task's next phase, which may have begun since

    def _say_goodbye(self) -> None:
        with suppress(Unreachable):
            self._heartbeat()

    def _running(self) -> list[tuple[Job, threading.Event]]:
        with self._lock:
            return list(self._jobs.values())

    def _cancel_command(self, command_id: int, task_ids: list[int]) -> None:
        if running := self._jobs.get(command_id):
            _cancel([running], task_ids)

    def _handle(self, command: Command) -> None:
        if command.id in self._jobs or command.id in self._done:
            return  # a repeat, offered while our acknowledgement was on its way
        try:
            work = self._role.accept(command)
        except ValidationError as error:
            self._acknowledge(command, f"This {self._role.kind} ({VERSION}) cannot read the command: {error}")
        except Rejection as rejection:
            self._acknowledge(command, str(rejection))
        else:
            if isinstance(work, Job):
                self._start(command, work)
            elif self._acknowledge(command):
                self._done.append(command.id)
                if isinstance(work, CancelTask):
                    _cancel(self._running(), [work.task_id])
                else:
                    self._spawn(lambda: self._run_errand(command, work))

    def _run_errand(self, command: Command, errand: Errand) -> None:
        """Someone is waiting for the answer, so it is not kept in the outbox."""
        try:
            answer = {"ok": True} | errand(Context(self._client, self._supervisor, self._halted, command.id))
        except Exception as error:
            answer = ending_for(error).as_result().model_dump(include={"ok", "reason", "message"})
        result = CommandResult(agent_id=self._client.agent_id, result=answer)
        try:
            self._call(lambda: self._client.post(f"commands/{command.id}/result", result, Message))
        except Refused as refusal:
            log.warning("The answer to %s %d was refused: %s", command.type, command.id, refusal)

    def _start(self, command: Command, job: Job) -> None:
        stop = threading.Event()
        with self._lock:
            self._jobs[command.id] = job, stop  # before the check below, so that an exit waits for it
        if self._signals and (self._role.rejects_while_stopping or job.cancelable):
            self._forget(command.id)
            if self._role.rejects_while_stopping:
                self._acknowledge(command, "It is shutting down.")
            return
        self._spawn(lambda: self._run_job(command, job, stop))

    def _run_job(self, command: Command, job: Job, stop: threading.Event) -> None:
        try:
            reports = self._outbox.open(job.task_id, command.id)
        except OSError as error:
            self._forget(command.id)
            self._acknowledge(command, f"It cannot write to its outbox: {error}")
            return
        try:
            if self._acknowledge(command):
                self._done.append(command.id)
                job.run(
                    JobContext(self._client, self._supervisor, stop, command.id, reports, self._halted, self._ledger)
                )
        finally:
            reports.close()
            self._forget(command.id)

    def _forget(self, command_id: int) -> None:
        with self._lock:
            del self._jobs[command_id]

    def _acknowledge(self, command: Command, rejection: str | None = None) -> bool:
        """False if the command was withdrawn in the meantime."""
        if rejection:
            log.warning("Rejecting %s %d: %s", command.type, command.id, rejection)
        ack = Ack(agent_id=self._client.agent_id, status="rejected" if rejection else "acked", message=rejection)
        try:
            self._call(lambda: self._client.post(f"commands/{command.id}/ack", ack, Message))
        except Dismissed:
            raise
        except Refused as refusal:
            log.info("Dropping %s %d: %s", command.type, command.id, refusal)
            return False
        return True
