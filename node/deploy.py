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
from shared.protocol import CLOSING_PHASES, DeployResult, LogBlock, RunDeploy
from shared.runner.job import Ending, Job, JobContext, credential_from
from shared.runner.tasklog import TaskLog

_ABANDONED_SECONDS = 86_400


class DeployJob(Job):
    _log: TaskLog

    def __init__(self, command: RunDeploy, settings: NodeSettings, slot: threading.Lock) -> None:
        super().__init__(command.task_id)
        self.cancelable = command.phase not in CLOSING_PHASES
        self._command = command
        self._settings = settings
        self._slot = slot
        self._accepted = time.monotonic()

    def perform(self, context: JobContext) -> str:
        command = self._command
        send, now_ms = context.reports.add, context.client.now_ms
        self._log = log = TaskLog(send, now_ms, command.target, command.max_log_bytes, secrets=command.vault.secrets())
        root = self._settings.work_dir / command.release.path
        with (
            self._showing_life(context),
            nullcontext() if command.phase == "revert" else self._turn(context, log),
            log.output(command.target) as write,
        ):
            lander = Lander(root, command.release, context.supervisor, write, context.stop)
            return self._perform_phase(context, log, lander)

    @contextmanager
    def _showing_life(self, context: JobContext) -> Iterator[None]:
        """Keeps the relay from timing out on a quiet hook, such as a long migration. Hooks have limits of their own."""
        done = threading.Event()

        def remind() -> None:
            while not done.wait(self._command.keep_alive_seconds):
                context.reports.add(LogBlock(time=context.client.now_ms(), source=self._command.target, text=""))

        thread = threading.Thread(target=remind, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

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
                    wanted = command.release.landing.secrets
                    lander.open(folder, {name: credential_from(command.vault, wanted[name]).value for name in wanted})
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
        """A node does one phase at a time."""
        if not self._slot.acquire(timeout=1):
            log.say("Waiting for this node to finish another phase")
            while not self._slot.acquire(timeout=0.1):
                if context.stop.is_set():
                    raise Stopped
        try:
            if context.stop.is_set():
                raise Stopped
            yield
        finally:
            self._slot.release()

    def report(self, context: JobContext, ending: Ending) -> None:
        self._log.flush()
        result = DeployResult(
            agent_id=context.client.agent_id,
            task_id=self.task_id,
            command_id=context.command_id,
            phase=self._command.phase,
            ok=ending.outcome == "success",
            reason=ending.reason,
            message=self._log.mask(ending.message),
            artifacts=[archive.name for archive in self._command.archives],
            duration_ms=int((time.monotonic() - self._accepted) * 1000),
        )
        context.reports.add(result)
