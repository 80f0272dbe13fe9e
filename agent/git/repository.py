"""One work tree with its .git: a workspace, or a submodule in it."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from agent.git.access import one_line
from agent.git.command import Git, GitError
from shared.host import remove_tree
from shared.runner.job import Failure

Result = TypeVar("Result")

# Whatever a step may have left in .git that would change what git does.
_UNTRUSTED = ("config", "config.worktree", "commondir", "info", "hooks", "modules", "objects/info/alternates")
_LFS_FILTER = '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\trequired = true\n'


class Repository:
    def __init__(self, git: Git, folder: Path, url: str, lfs: bool) -> None:
        self.folder = folder
        self.url = url
        self._git = git
        self._lfs = lfs
        self._state = folder / ".git"

    def run(self, *arguments: str) -> str:
        return self._git.run(self.folder, *arguments)

    def read(self, name: str) -> bytes:
        return self._git.run_for_bytes(self.folder, "cat-file", "blob", f"HEAD:{name}")

    def update(
        self, attempt: Callable[[], Result], check_remote: Callable[[], object], say: Callable[[str], None]
    ) -> Result:
        """Makes the attempt on what is cached, and if that is damaged, once more on a fresh repository.

        `check_remote` raises if the fault is the remote's or the request's. The cache is then worth keeping.
        """
        if self._state.is_dir() and not self._state.is_symlink():
            try:
                self._reset()
                return attempt()
            except (GitError, OSError) as error:
                check_remote()
                say(f"{error}\n{self.folder} seems damaged, so it is cloned afresh.")
        try:
            remove_tree(self.folder)
            self.folder.mkdir(parents=True)
            self.run("init", "--quiet", "--template=", "--initial-branch=main")
            self._reset()
            return attempt()
        except GitError as error:
            check_remote()
            raise Failure("checkout_failed", f"Checkout of {self.url} failed: {one_line(str(error))}") from None

    def _reset(self) -> None:
        for parent, folders, files in os.walk(self._state):
            # Loose objects are many, and git only ever adds new names there.
            folders[:] = [
                name for name in folders if len(name) > 2 or "/refs" in parent or os.path.islink(f"{parent}/{name}")
            ]
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                # The workspace is ours alone, so a lock is stale. A link could lead git's writes anywhere.
                if os.path.islink(path) or (path.endswith(".lock") and os.path.isfile(path)):
                    os.unlink(path)
        for name in _UNTRUSTED:
            remove_tree(self._state / name)
        url = json.dumps(self.url, ensure_ascii=False)  # git reads \" and \\ as JSON writes them
        remote = f'[remote "origin"]\n\turl = {url}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
        config = f"[core]\n\tlogAllRefUpdates = false\n{remote}{_LFS_FILTER * self._lfs}"
        (self._state / "config").write_text(config, encoding="utf-8", errors="surrogateescape")

    @property
    def is_shallow(self) -> bool:
        return (self._state / "shallow").exists()

    def fetch(self, refspec: str, depth: int) -> None:
        """A depth of 0 fetches the whole history, and the tags."""
        extent = ["--no-tags", f"--depth={depth}"] if depth else ["--tags", *["--unshallow"] * self.is_shallow]
        self.run(
            "fetch", "--quiet", "--force", "--no-auto-gc", "--no-recurse-submodules", *extent, "--", "origin", refspec
        )

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.run(*arguments)
        except GitError:
            return False
        return True

    def switch_to(self, commit: str) -> None:
        self.run("checkout", "--quiet", "--force", "--detach", f"{commit}^{{commit}}", "--")

    def tracks(self, name: bytes) -> bool:
        """False means that no tracked path has this in it. Reading the index saves most builds a process."""
        return name in (self._state / "index").read_bytes()

    def fill_lfs_files(self) -> None:
        if not self.tracks(b".gitattributes"):
            return
        pointers = self.run("ls-files", "--", ":(attr:filter=lfs)").splitlines()
        if not pointers:
            return
        if not self._lfs:
            raise Failure(
                "lfs_required", f"{pointers[0]} is stored in Git LFS, so it would be only a pointer. Set git.lfs: true."
            )
        if not shutil.which("git-lfs"):
            raise Failure(
                "tool_missing",
                "This agent has no git-lfs. Install it, with `sudo apt-get install git-lfs` or the like.",
            )
        try:
            # Git LFS insists on installing its hooks. They go where the next reset removes them.
            hooks = f"core.hooksPath={self._state / 'hooks'}"
            self.run("-c", hooks, "-c", "lfs.locksverify=false", "lfs", "pull", "--include=", "--exclude=", "origin")
        except GitError as error:
            raise Failure(
                "checkout_failed", f"The Git LFS files could not be fetched: {one_line(str(error))}"
            ) from None

    def remove_untracked(self, patterns: list[str]) -> None:
        forms = (":(literal){}", ":(glob){}", ":(glob){}/**")
        if patterns:
            self.run("clean", "-ffdxq", "--", *(form.format(pattern) for pattern in patterns for form in forms))
