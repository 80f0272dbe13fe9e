"""Brings a workspace to exactly one commit, reusing what it has."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.git import Git, GitError
from shared.host import remove_tree
from shared.protocol import Checkout
from shared.runner.job import Failure

# Whatever a step or a killed git may have left in .git that would block git or change what it does.
_UNTRUSTED = ("config", "config.worktree", "commondir", "info", "hooks", "objects/info/alternates", "refs/replace")
_DEEPER = (("--depth", "50"), ("--depth", "1000"), ("--unshallow",))


@dataclass(frozen=True)
class Revision:
    ref: str
    commit: str
    subject: str


class CheckoutRun:
    def __init__(self, git: Git, workspace: Path, wanted: Checkout, depth: int, say: Callable[[str], None]) -> None:
        self._git = git
        self._workspace = workspace
        self._repository = workspace / ".git"
        self._wanted = wanted
        self._depth = depth
        self._say = say

    def run(self, stale_paths: list[str], tidy: bool) -> Revision:
        """`stale_paths` are patterns whose untracked matches must not survive from an earlier build."""
        ref = self._wanted.ref
        if not ref or not ref.startswith("refs/"):
            ref = self._ask_remote_for(ref)
        was_cached = self._repository.is_dir() and not self._repository.is_symlink()
        if was_cached:
            try:
                self._reset_repository()
                return self._update(ref, stale_paths, tidy)
            except (GitError, OSError) as error:
                # If the remote is fine and has the ref, the fault is ours. If not, the cache is worth keeping.
                self._ask_remote_for(ref)
                self._say(f"{error}\nThe workspace seems damaged, so it is cloned afresh.")
        try:
            remove_tree(self._workspace)
            self._workspace.mkdir(parents=True)
            self._git.run("init", "--quiet", "--template=", "--initial-branch=main")
            self._reset_repository()
            return self._update(ref, [], tidy=False)
        except GitError as error:
            self._ask_remote_for(ref)
            raise Failure("checkout_failed", f"Checkout failed: {_one_line(error)}") from None

    def _ask_remote_for(self, name: str | None) -> str:
        """The full name of a ref. A bare name means the branch if there is one, and no name the remote's HEAD."""
        url = self._wanted.url
        if name in (None, "HEAD"):
            candidates = ["HEAD"]
        else:
            candidates = [str(name)] if str(name).startswith("refs/") else [f"refs/heads/{name}", f"refs/tags/{name}"]
        try:
            listing = self._git.run_without_repository("ls-remote", "--symref", "--", url, *candidates)
        except GitError as error:
            message = f"Cannot read {url}: {_one_line(error)} Check git.url, and that the agent's account may read it."
            raise Failure("checkout_failed", message) from None
        found: dict[str, str] = {}
        for target, _, ref in (line.partition("\t") for line in listing.splitlines()):
            found.setdefault(ref, target.removeprefix("ref: ") if target.startswith("ref: ") else ref)
        for candidate in candidates:
            if candidate in found:
                return found[candidate]
        missing = (
            "no default branch; push one or set git.branch"
            if candidates == ["HEAD"]
            else f"no {' or '.join(candidates)}"
        )
        raise Failure("ref_not_found", f"{url} has {missing}.")

    def _reset_repository(self) -> None:
        for name in _UNTRUSTED:
            remove_tree(self._repository / name)
        # The workspace is ours alone, so any lock in it is stale.
        for lock in [*self._repository.glob("*.lock"), *self._repository.glob("refs/**/*.lock")]:
            lock.unlink()
        url = json.dumps(self._wanted.url, ensure_ascii=False)  # git reads \" and \\ as JSON writes them
        remote = f'[remote "origin"]\n\turl = {url}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
        (self._repository / "config").write_text(f"[core]\n\tlogAllRefUpdates = false\n{remote}", encoding="utf-8")

    def _update(self, ref: str, stale_paths: list[str], tidy: bool) -> Revision:
        local = ref.replace("refs/heads/", "refs/remotes/origin/", 1) if ref.startswith("refs/") else "refs/cicd/head"
        self._fetch(ref, local, ("--depth", str(self._depth)) if self._depth else ("--unshallow",))
        target = self._find_commit(ref, local, self._wanted.commit) if self._wanted.commit else f"{local}^{{commit}}"
        self._git.run("checkout", "--quiet", "--force", "--detach", target, "--")
        if stale_paths:
            patterns = [f":(glob){path}{below}" for path in stale_paths for below in ("", "/**")]
            self._git.run("clean", "-ffdxq", "--", *patterns, *(f":(literal){path}" for path in stale_paths))
        commit, _, subject = self._git.run("log", "-1", "--format=%H %s").rpartition("\n")[2].partition(" ")
        if tidy:
            self._git.run("gc", "--auto", "--quiet")
        return Revision(ref, commit, subject)

    def _is_shallow(self) -> bool:
        return os.path.exists(self._repository / "shallow")

    def _fetch(self, ref: str, local: str, extent: tuple[str, ...]) -> None:
        if extent == ("--unshallow",):
            extent = ("--tags", *extent) if self._is_shallow() else ("--tags",)
        else:
            extent = ("--no-tags", *extent)
        options = ("--quiet", "--force", "--no-auto-gc", "--no-recurse-submodules", *extent)
        self._git.run("fetch", *options, "--", "origin", f"+{ref}:{local}")

    def _find_commit(self, ref: str, local: str, commit: str) -> str:
        """Fetches more of the ref's history until the commit is in it. Fetching by id would not prove that."""
        for extent in (*_DEEPER, None):
            try:
                self._git.run("merge-base", "--is-ancestor", f"{commit}^{{commit}}", local)
                return f"{commit}^{{commit}}"
            except GitError:
                if extent is None or not self._is_shallow():
                    break
                self._fetch(ref, local, extent)
        raise Failure(
            "commit_not_found", f"The commit {commit} is not in the history of {ref}. Name the ref that has it."
        )


def _one_line(error: GitError) -> str:
    lines = [line.removeprefix("fatal: ").rstrip(". \r") for line in str(error).splitlines()]
    boilerplate = ("Please make sure you have", "and the repository exists", "Could not read from remote")
    return ". ".join(line for line in lines if line and not line.startswith(boilerplate)) + "."
