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
_PLAIN_INDEX = b"DIRC\0\0\0\2"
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
        extent = ["--no-tags", f"--depth={depth}"] if depth else ["--prune", *["--unshallow"] * self.is_shallow]
        refspecs = [refspec] if depth else [refspec, "+refs/tags/*:refs/tags/*"]
        self.run(
            "fetch", "--quiet", "--force", "--no-auto-gc", "--no-recurse-submodules", *extent, "--", "origin", *refspecs
        )

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.run(*arguments)
        except GitError:
            return False
        return True

    def switch_to(self, commit: str, keep_submodules: bool) -> None:
        """Git leaves a submodule's files behind when it goes, and one that a step cloned has lost its .git/modules."""
        checkout = ("checkout", "--quiet", "--force", "--detach", f"{commit}^{{commit}}", "--")
        self._forget_index_flags()
        before = self.submodule_commits()
        self.run(*checkout)
        kept = self.submodule_commits() if before and keep_submodules else {}
        folders = [self.folder / path for path in before if path not in kept or (self.folder / path / ".git").is_file()]
        if stale := [folder for folder in folders if os.path.lexists(folder / ".git") and folder.resolve() == folder]:
            for folder in stale:
                remove_tree(folder)
            self.run(*checkout)

    def _forget_index_flags(self) -> None:
        """A step's `update-index --skip-worktree` would let its edits outlive a forced checkout."""
        index = self._state / "index"
        if index.exists() and (
            not index.read_bytes().startswith(_PLAIN_INDEX) or any(self._state.glob("sharedindex.*"))
        ):
            for path in (index, *self._state.glob("sharedindex.*")):
                path.unlink()
            self.run("read-tree", "HEAD")

    def tracks(self, name: bytes) -> bool:
        """False means that no tracked path has this in it. Reading the index saves most builds a process."""
        index = self._state / "index"
        return index.exists() and name in index.read_bytes()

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

    def tracked_paths(self) -> set[str]:
        """Each tracked file and each folder above one, as absolute paths."""
        paths = {str(self.folder)}
        for name in filter(None, self._entries()):
            path = f"{self.folder}/{name}"
            while path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths

    def submodule_commits(self) -> dict[str, str]:
        """By path."""
        if not self.tracks(b".gitmodules"):
            return {}
        entries = (entry.partition("\t") for entry in self._entries("--stage"))
        return {path: facts.split()[1] for facts, _, path in entries if facts.startswith("160000")}

    def _entries(self, *options: str) -> list[str]:
        return os.fsdecode(self._git.run_for_bytes(self.folder, "ls-files", "-z", *options)).split("\0")
