"""Runs one step of a build."""

import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from shared.processes import TimedOut, host_environment
from shared.protocol import Step, StepState
from shared.runner.job import Failure, JobContext

_SHELL_OPTIONS = {"sh": ("-e",), "bash": ("-e", "-o", "pipefail")}


def run_step(
    context: JobContext,
    step: Step,
    state: StepState,
    workspace: Path,
    variables: dict[str, str],
    write: Callable[[bytes], None],
) -> None:
    folder = (workspace / step.sub_dir).resolve()
    if not folder.is_dir() or not folder.is_relative_to(workspace.resolve()):
        raise Failure(
            "step_failed", f"The subDir {step.sub_dir!r} of the step {state.name!r} is not a folder in the repository."
        )
    shell = shutil.which(step.shell)  # on the agent's PATH, whatever the step sets for its own
    if not shell:
        raise Failure("tool_missing", f"The step {state.name!r} needs {step.shell}, which is not on this agent.")
    try:
        code = context.supervisor.run(
            [shell, *_SHELL_OPTIONS[step.shell], "-c", "--", step.run, state.name],
            cwd=folder,
            env=host_environment() | {"PWD": str(folder)} | variables,
            on_output=write,
            stop=context.stop,
            timeout=step.timeout_seconds,
        )
    except TimedOut:
        message = f"The step {state.name!r} ran past its timeoutSeconds ({step.timeout_seconds}), and was ended."
        raise Failure("step_timeout", message) from None
    state.exit_code = code if code >= 0 else 128 - code
    if code:
        how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        raise Failure("step_failed", f"The step {state.name!r} {how}. Its output is in the log.")
