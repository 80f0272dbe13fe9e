"""A target that a node serves. Each move is a phase that the manager relays."""

from shared.processes import Stopped
from shared.protocol import DeployTarget, PhaseResult, Relay, RelayPhase
from shared.runner.client import Refused, retry
from shared.runner.job import Failure, JobContext

_WAIT_SECONDS = 2  # also how soon a signal to this agent reaches the node
_NEVER_BEGUN = ("command_expired", "command_rejected")


class RelayTarget:
    def __init__(self, context: JobContext, task_id: int, target: DeployTarget, archives: list[int]) -> None:
        self.name = target.name
        self.may_have_switched = False
        self._context = context
        self._task_id = task_id
        self._target_id = target.id
        self._archives = archives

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
        context = self._context
        context.reports.wait_until_delivered()  # so that the node's lines follow ours in the log

        def ask() -> PhaseResult | None:
            call = Relay(
                agent_id=context.client.agent_id,
                target_id=self._target_id,
                phase=phase,
                archives=self._archives,
                cancel=context.stop.is_set(),
                wait=_WAIT_SECONDS,
            )
            return context.client.post(f"tasks/{self._task_id}/relay", call, PhaseResult, _WAIT_SECONDS)

        try:
            while not (result := retry(ask, context.halted)):
                if context.halted.is_set():
                    raise Stopped
        except Refused as refusal:
            if refusal.code == "canceled":
                raise Stopped from None
            raise
        self.may_have_switched |= phase == "start" and result.reason not in _NEVER_BEGUN
        if result.reason == "canceled":
            raise Stopped
        if not result.ok:
            raise Failure(result.reason or "deploy_failed", result.message)
        return result.message
