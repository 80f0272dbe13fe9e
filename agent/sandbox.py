"""Runs a step under bubblewrap, where it cannot see the agent's files and processes or other workspaces."""

import os
import pwd
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agent.config import AgentConfig
from agent.workspaces import home_of
from shared.host import PACKAGE_ROOT
from shared.runner.job import Failure

INSTALL_ADVICE = "Install it with `sudo apt-get install bubblewrap` or `sudo dnf install bubblewrap`."
_ISOLATION = ("--unshare-user-try", "--unshare-pid", "--cap-drop", "ALL")
# Where other programs keep sockets and files that a stranger's code has no business with.
_PRIVATE_FOR_UNTRUSTED = ("/tmp", "/var/tmp", "/run")
# Java finds its home folder without $HOME.
_JAVA_CACHES = (".m2", ".gradle")


def why_unavailable() -> str | None:
    if not shutil.which("bwrap"):
        return f"bubblewrap is not installed. {INSTALL_ADVICE}"
    trial = ["bwrap", *_ISOLATION, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        return f"bubblewrap does not work here ({done.stderr.strip()}). Allow user namespaces for this account."
    return None


class Sandbox:
    def __init__(self, config: AgentConfig) -> None:
        settings = config.agent
        self._program = str(shutil.which("bwrap"))
        client_profile = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "cicd")
        own = [config.file, config.log.file, settings.work_dir, settings.git_key_root, settings.workspace_root]
        self._hidden = sorted({path.resolve() for path in (*own, client_profile, *settings.sandbox_hide)})
        self._parents = {path.parent: path.parent.stat().st_ino for path in self._hidden if path.parent.exists()}
        # A step that could change our code would not need to break out.
        self._installation = [
            path for path in {Path(sys.prefix).resolve(), PACKAGE_ROOT.resolve()} if os.access(path, os.W_OK)
        ]

    @contextmanager
    def wrap(
        self, command: Sequence[str], folder: Path, variables: Mapping[str, str], view: Sequence[str]
    ) -> Iterator[tuple[list[str], int]]:
        """The command to run, and a descriptor that it must inherit.

        Variables travel through that descriptor. On the command line they would show in the process
        list, and in bubblewrap's own environment an LD_PRELOAD would run outside the sandbox.
        """
        options = [*_ISOLATION, *view, "--chdir", str(folder)]
        for name, value in variables.items():
            options += ["--setenv", name, value]
        with open(os.memfd_create("sandbox"), "w+b") as file:
            file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            file.seek(0)
            yield [self._program, "--args", str(file.fileno()), "--", *command], file.fileno()

    def view(self, workspace: Path, trusted: bool, tools: Sequence[Path]) -> list[str]:
        """The mounts of one step. `tools` stay readable wherever they are."""
        self._check_unmoved()
        if trusted:
            mounts = ["--dev-bind", "/", "/", "--proc", "/proc", *_read_only(self._installation)]
            mounts += self._hide() + _read_only(self._within_hidden(tools))
            return [*mounts, "--bind", str(workspace), str(workspace)]
        return self._untrusted_view(workspace, tools)

    def _untrusted_view(self, workspace: Path, tools: Sequence[Path]) -> list[str]:
        """The host is read-only, and the account's real home folder is out of sight but for the tools in it."""
        own_home = home_of(workspace)
        own_home.mkdir(exist_ok=True)
        homes = {Path.home().resolve(), Path(pwd.getpwuid(os.getuid()).pw_dir).resolve()} - {Path("/")}
        private = sorted(
            path for path in {*homes, *(Path(name).resolve() for name in _PRIVATE_FOR_UNTRUSTED)} if path.is_dir()
        )
        mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-ipc"]
        for path in private:
            mounts += ["--tmpfs", str(path)]
        # A tool in X/bin needs the rest of X, unless X is a whole home folder or a place for all sorts of things.
        roots = {tool if tool.parent in private or tool.parent.name == ".local" else tool.parent for tool in tools}
        roots.add(Path("/etc/resolv.conf").resolve())
        shown = sorted(root for root in roots if _is_under(root, private))
        covered = [path for path in self._hidden if _is_under(path, private) and not _overlaps(path, shown)]
        mounts += _read_only(shown) + self._hide(covered) + _read_only(self._within_hidden(tools))
        for name in _JAVA_CACHES:
            with suppress(FileExistsError):
                (own_home / name).mkdir()
            for home in homes.intersection(private):
                if not any(root.is_relative_to(home / name) for root in shown):
                    mounts += ["--symlink", str(own_home / name), str(home / name)]
        for path in (own_home, workspace):
            mounts += ["--bind", str(path), str(path)]
        # The agent's own git works in there afterwards, outside the sandbox.
        return [
            *mounts,
            *_read_only([workspace / ".git"]),
            "--setenv",
            "HOME",
            str(own_home),
            "--setenv",
            "TMPDIR",
            "/tmp",
        ]

    def _hide(self, covered: Sequence[Path] = ()) -> list[str]:
        mounts = []
        for path in self._hidden:
            if path.exists() and path not in covered and not _is_under(path, self._hidden):
                mounts += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
        return mounts

    def _within_hidden(self, tools: Sequence[Path]) -> list[Path]:
        return [tool for tool in tools if _is_under(tool, self._hidden)]

    def _check_unmoved(self) -> None:
        """Paths are hidden by name, so a folder that a step has renamed would be in plain sight of the next."""
        for parent, inode in self._parents.items():
            if not parent.exists() or parent.stat().st_ino != inode:
                raise Failure(
                    "runner_error", f"{parent} was moved while the agent ran. Put it back and restart the agent."
                )


def _is_under(path: Path, folders: Sequence[Path]) -> bool:
    return not set(path.parents).isdisjoint(folders)


def _overlaps(path: Path, others: Sequence[Path]) -> bool:
    return any(path.is_relative_to(other) or other.is_relative_to(path) for other in others)


def _read_only(paths: Sequence[Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]
