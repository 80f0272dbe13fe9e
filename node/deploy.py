"""One phase of a deploy, as the manager relayed it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from node import downloads
from node.config import NodeSettings
from shared.host import remove_tree
from shared.landing.lander import Lander
from shared.processes import Stopped
from shared.protocol import CLOSING_PHASES, DeployResult, RunDeploy
from shared.runner.job import Ending, Job, JobContext
from shared.runner.tasklog import TaskLog

_WAITING_NOTE_SECONDS = 30
_ABANDONED_SECONDS = 86_400


class DeployJob(Job):
    def __init__(self, command: RunDeploy, settings: NodeSettings, slot: threading.Lock) -> None:
        super().__init__(command.task_id)
        self.cancelable = command.phase not in CLOSING_PHASES
        self._command = command
        self._settings = settings
        self._slot = slot
        self._accepted = time.monotonic()

    def perform(self, context: JobContext) -> str:
        command = self._command
        log = TaskLog(context.reports.add, context.client.now_ms, command.target, command.max_log_bytes)
        root = self._settings.work_dir / command.release.path
        try:
            with (
                nullcontext() if command.phase == "revert" else self._turn(context, log),
                log.output(command.target) as write,
            ):
                return self._perform_phase(
                    context, log, Lander(root, command.release, context.supervisor, write, context.stop)
                )
        finally:
            log.flush()

    def _perform_phase(self, context: JobContext, log: TaskLog, lander: Lander) -> str:
        command = self._command
        folder = downloads.task_folder(self._settings.scratch, self.task_id, command.release.turn)
        match command.phase:
            case "upload" | "deploy":
                downloads.remove_task_folders(self._settings.scratch, _ABANDONED_SECONDS)
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # `deploy` finds them there, unless the node was restarted since `upload`.
                files = [
                    downloads.fetch(context, self.task_id, archive, folder, log.say) for archive in command.archives
                ]
                if command.phase == "deploy":
                    lander.open(folder)
                    for archive, file in zip(command.archives, files, strict=True):
                        lander.unpack(archive, file)
                    lander.prepare()
            case "migrate":
                lander.migrate()
            case "start":
                return lander.activate()
            case "revert":
                return lander.revert()
            case "finish":
                remove_tree(folder)
                lander.finish()
        return ""

    @contextmanager
    def _turn(self, context: JobContext, log: TaskLog) -> Iterator[None]:
        """A node does one phase at a time. The notes also tell the relay that this one is not stuck."""
        note_at = time.monotonic() + 1
        while not self._slot.acquire(timeout=0.1):
            if context.stop.is_set():
                raise Stopped
            if time.monotonic() > note_at:
                note_at += _WAITING_NOTE_SECONDS
                log.say("Waiting for this node to finish another phase")
        try:
            if context.stop.is_set():
                raise Stopped
            yield
        finally:
            self._slot.release()

    def report(self, context: JobContext, ending: Ending) -> None:
        result = DeployResult(
            agent_id=context.client.agent_id,
            task_id=self.task_id,
            command_id=context.command_id,
            phase=self._command.phase,
            ok=ending.outcome == "success",
            reason=ending.reason,
            message=ending.message,
            artifacts=[archive.name for archive in self._command.archives],
            duration_ms=int((time.monotonic() - self._accepted) * 1000),
        )
        context.reports.add(result)
