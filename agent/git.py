"""Runs git for the agent itself: no prompts, no hooks, and nothing that a step may have configured."""

import os
from pathlib import Path

from agent.config import AgentSettings
from shared.processes import TimedOut, host_environment
from shared.runner.job import Failure, JobContext

TIMEOUT_SECONDS = 3600
_KEPT_OUTPUT_BYTES = 1 << 20
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "credential.helper": "",
    "gc.autoDetach": "false",
    "advice.detachedHead": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_SSH = "ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o ConnectTimeout=30 -o ServerAliveInterval=30"


class GitError(Exception):
    """Its text is what git printed."""


class Git:
    def __init__(self, settings: AgentSettings, context: JobContext, workspace: Path) -> None:
        self._program = settings.git_path
        self._context = context
        self._workspace = workspace
        inherited = host_environment()
        self._env = {
            name: value
            for name, value in inherited.items()
            if not name.startswith("GIT_") or name.startswith("GIT_SSL_")
        }
        self._env |= {
            "LC_ALL": "C",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "http:https:ssh:file",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_SSH_COMMAND": _SSH,
            "GIT_CONFIG_COUNT": str(len(_SETTINGS)),
        }
        for index, (key, value) in enumerate(_SETTINGS.items()):
            self._env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}

    def run(self, *arguments: str) -> str:
        # Named outright, so that a damaged workspace never makes git use a repository further up.
        place = {"GIT_DIR": str(self._workspace / ".git"), "GIT_WORK_TREE": str(self._workspace)}
        return self._run(arguments, self._workspace, place)

    def run_without_repository(self, *arguments: str) -> str:
        return self._run(arguments, Path("/"), {"GIT_DIR": os.devnull})

    def _run(self, arguments: tuple[str, ...], cwd: Path, place: dict[str, str]) -> str:
        output = bytearray()

        def keep(data: bytes) -> None:
            output.extend(data)
            del output[:-_KEPT_OUTPUT_BYTES]

        try:
            code = self._context.supervisor.run(
                [self._program, *arguments],
                cwd=cwd,
                env=self._env | place,
                on_output=keep,
                stop=self._context.stop,
                timeout=TIMEOUT_SECONDS,
            )
        except TimedOut:
            raise Failure("checkout_failed", f"git {arguments[0]} did not end within {TIMEOUT_SECONDS} s.") from None
        except FileNotFoundError:
            raise Failure(
                "tool_missing", f"{self._program} is not on this agent. Install git, or set agent.gitPath."
            ) from None
        text = output.decode(errors="replace").strip()
        if code:
            raise GitError(text[-1000:] or f"git {arguments[0]} exited with code {code}")
        return text
