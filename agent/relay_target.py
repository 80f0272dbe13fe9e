"""A target that a node serves. Each move is a phase that the manager relays."""

from shared.processes import Stopped
from shared.protocol import DeployTarget, PhaseResult, Relay, RelayPhase
from shared.runner.client import Refused, retry
from shared.runner.job import Failure, JobContext

_WAIT_SECONDS = 10


class RelayTarget:
    def __init__(self, context: JobContext, task_id: int, target: DeployTarget) -> None:
        self.name = target.name
        self.may_have_switched = False
        self._context = context
        self._task_id = task_id
        self._target_id = target.id

    def stage(self) -> None:
        self._relay("upload")
        self._relay("deploy")

    def migrate(self) -> None:
        self._relay("migrate")

    def activate(self) -> str:
        return self._relay("start")

    def revert(self) -> str:
        return self._relay("revert")

    def finish(self) -> None:
        self._relay("finish")

    def _relay(self, phase: RelayPhase) -> str:
        """Waits for the result even after a cancel: only the node can say that its work has stopped."""
        client, halted = self._context.client, self._context.halted
        call = Relay(agent_id=client.agent_id, target_id=self._target_id, phase=phase, wait=_WAIT_SECONDS)
        path = f"tasks/{self._task_id}/relay"
        try:
            while not (result := retry(lambda: client.post(path, call, PhaseResult, _WAIT_SECONDS), halted)):
                if halted.is_set():
                    raise Stopped
        except Refused as refusal:
            if refusal.code == "canceled":
                raise Stopped from None
            raise
        self.may_have_switched |= phase == "start"
        if result.reason == "canceled":
            raise Stopped
        if not result.ok:
            raise Failure(result.reason or "deploy_failed", result.message)
        return result.message
