"""Runs git for the agent itself: no prompts, no hooks, and nothing that a step may have configured."""

import os
from pathlib import Path

from agent.config import AgentSettings
from agent.git.access import Access
from agent.tools import TOOLS
from shared.processes import TimedOut, host_environment
from shared.runner.job import Context, Failure

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "credential.helper": "",
    "gc.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}


class GitError(Exception):
    """Its text is what git printed."""


class Git:
    def __init__(self, settings: AgentSettings, context: Context, access: Access, timeout_seconds: int = 3600) -> None:
        program = TOOLS["git"].find(settings.git_path)
        if not program:
            raise Failure("tool_missing", f"This agent has no {settings.git_path}. Install git, or set agent.gitPath.")
        self.access = access
        self._program = str(program)
        self._context = context
        self._timeout = timeout_seconds
        inherited = host_environment().items()
        config = _SETTINGS | access.settings
        self._env = {
            name: value for name, value in inherited if not name.startswith("GIT_") or name.startswith("GIT_SSL_")
        }
        self._env |= access.variables | {
            "LC_ALL": "C",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ASKPASS": "",
            "SSH_ASKPASS": "",
            "GIT_ALLOW_PROTOCOL": "http:https:ssh:file",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_LFS_SKIP_SMUDGE": "1",
            "HOME": os.devnull,  # no ~/.netrc: only git.credential may log in
            "GIT_CONFIG_COUNT": str(len(config)),
        }
        for index, (key, value) in enumerate(config.items()):
            self._env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}

    def run(self, folder: Path | None, *arguments: str) -> str:
        return os.fsdecode(self.run_for_bytes(folder, *arguments)).strip()

    def run_for_bytes(self, folder: Path | None, *arguments: str) -> bytes:
        """In that work tree, or outside any."""
        # Named outright, so that a damaged workspace never makes git use a repository further up.
        place = {"GIT_DIR": str(folder / ".git"), "GIT_WORK_TREE": str(folder)} if folder else {"GIT_DIR": os.devnull}
        try:
            code, output = self._context.supervisor.capture(
                [self._program, *arguments],
                cwd=folder or Path("/"),
                env=self._env | place,
                stop=self._context.stop,
                timeout=self._timeout,
            )
        except TimedOut:
            raise Failure("checkout_failed", f"git {arguments[0]} did not end within {self._timeout} s.") from None
        if code:
            raise GitError(
                output[-4000:].decode(errors="replace").strip() or f"git {arguments[0]} exited with code {code}"
            )
        return output

    def list_remote(self, url: str, *arguments: str) -> dict[str, str]:
        """Each ref's commit, or for a symbolic one `ref: ` and its target. Options and patterns may follow."""
        options = [argument for argument in arguments if argument.startswith("--")]
        try:
            listing = self.run(None, "ls-remote", *options, "--", url, *arguments[len(options) :])
        except GitError as error:
            raise self.access.failure(url, str(error)) from None
        lines = [line.partition("\t") for line in listing.splitlines() if "\t" in line]
        return {ref: target for target, _, ref in reversed(lines)}
