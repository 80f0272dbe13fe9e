"""Conducts a deploy: stage everywhere, then switch batch by batch, and go back if anything fails."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from agent.relay_target import RelayTarget
from agent.reporter import Reporter
from shared.processes import Stopped
from shared.protocol import Deploy, Phase
from shared.runner.job import Ending, Failure, ending_for

_SIDE_BY_SIDE = 64


class Conductor:
    def __init__(self, deploy: Deploy, targets: list[RelayTarget], reporter: Reporter, stop: threading.Event) -> None:
        self._deploy = deploy
        self._targets = targets
        self._reporter = reporter
        self._stop = stop
        self._states = dict(zip(targets, reporter.targets, strict=True))

    def run(self) -> None:
        try:
            self._stage()
            try:
                self._switch()
            except (Failure, Stopped) as error:
                raise self._go_back(error) from None
        finally:
            self._finish()

    def _stage(self) -> None:
        self._reporter.announce(
            "deploy", 0, f"Staging the release for {self._deploy.environment} on {_names(self._targets)}"
        )
        self._advance("deploy", self._targets, RelayTarget.stage)
        if self._deploy.migrates:
            self._reporter.announce("deploy", 1, f"Migrating on {self._targets[0].name}")
            self._advance("deploy", self._targets[:1], RelayTarget.migrate)

    def _switch(self) -> None:
        done = 0
        for batch in self._batches():
            self._reporter.announce("start", done / len(self._targets), f"Starting on {_names(batch)}")
            self._advance("start", batch, RelayTarget.activate)
            done += len(batch)

    def _batches(self) -> list[list[RelayTarget]]:
        size = self._deploy.batch or len(self._targets)
        return [self._targets[start : start + size] for start in range(0, len(self._targets), size)]

    def _advance(self, phase: Phase, targets: list[RelayTarget], move: Callable[[RelayTarget], str | None]) -> None:
        """Makes the move on all the targets side by side, and then raises the first failure."""
        if self._stop.is_set():
            raise Stopped

        def timed_move(target: RelayTarget) -> None:
            with self._reporter.timing(self._states[target], final=phase == "start"):
                self._reporter.update(targets=self._reporter.targets)
                self._states[target].message = move(target)

        endings = _side_by_side(targets, timed_move)
        for target, ending in endings.items():
            self._states[target].message = ending.message
        for target, ending in endings.items():
            if ending.outcome == "failed":
                untouched = " No service was stopped or switched." if phase == "deploy" else ""
                raise Failure(str(ending.reason), f"{target.name}: {ending.message}{untouched}")
        if endings:
            raise Stopped

    def _go_back(self, cause: Failure | Stopped) -> Failure | Stopped:
        """Returns the error to end with, which says what each target now runs."""
        now_running = dict.fromkeys(self._targets, "It was not touched.")
        stuck: dict[RelayTarget, Ending] = {}

        def revert(target: RelayTarget) -> None:
            now_running[target] = target.revert()

        for batch in reversed(self._batches()):
            if switched := [target for target in batch if target.may_have_switched]:
                self._reporter.log.say(f"==> Going back on {_names(switched)}")
                stuck |= _side_by_side(switched, revert)
        for target, state in self._states.items():
            if target in stuck:
                known = stuck[target].reason == "revert_failed"
                now_running[target] = ("" if known else "GOING BACK FAILED, SO WHAT IT RUNS IS UNKNOWN. ") + stuck[
                    target
                ].message
                state.status = "failed"
            elif state.status == "success":
                state.status = "reverted"
            state.message = (
                f"{state.message} {now_running[target]}" if state.status == "failed" else now_running[target]
            )
        worst_first = sorted(self._targets, key=lambda target: target not in stuck)
        message = " ".join(
            [str(cause) or "Canceled.", *(f"[{target.name}] {now_running[target]}" for target in worst_first)]
        )
        if stuck:
            return Failure("revert_failed", message)
        return Failure(cause.reason, message) if isinstance(cause, Failure) else Stopped(message)

    def _finish(self) -> None:
        for target, ending in _side_by_side(self._targets, RelayTarget.finish).items():
            if self._states[target].status == "success":
                self._reporter.log.say(f"{target.name} was not tidied up; the next deploy will do it. {ending.message}")


def _side_by_side(targets: Sequence[RelayTarget], move: Callable[[RelayTarget], None]) -> dict[RelayTarget, Ending]:
    """Returns the targets on which the move did not succeed."""
    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        futures = {target: pool.submit(move, target) for target in targets}
    errors = {target: future.exception() for target, future in futures.items()}
    return {target: ending_for(error) for target, error in errors.items() if isinstance(error, Exception)}


def _names(targets: Sequence[RelayTarget]) -> str:
    return ", ".join(target.name for target in targets)
