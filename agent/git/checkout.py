"""Brings a workspace to exactly one commit, reusing what it has."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from agent.git.access import one_line
from agent.git.command import Git, GitError
from agent.git.repository import Repository
from agent.git.submodules import update_submodules
from agent.selection import remove_untracked
from shared.pipeline import Artifact
from shared.protocol import Checkout
from shared.runner.job import Failure

_DEEPER = (50, 1000, 0)


@dataclass(frozen=True)
class Revision:
    ref: str
    commit: str
    subject: str


class WorkTree:
    def __init__(self, git: Git, workspace: Path, wanted: Checkout, depth: int, say: Callable[[str], None]) -> None:
        self.repository = Repository(git, workspace, wanted.url, wanted.lfs)
        self._git = git
        self._wanted = wanted
        self._depth = depth
        self._say = say
        self._submodules: list[Repository] = []

    def check_out(self, tidy: bool) -> Revision:
        wanted = self._wanted
        ref = wanted.ref if wanted.ref and wanted.ref.startswith("refs/") else self._ask_remote_for(wanted.ref)
        revision = self.repository.update(lambda: self._update(ref, tidy), lambda: self._ask_remote_for(ref), self._say)
        with _as_failure():
            self.repository.fill_lfs_files()
            if wanted.submodules:
                self._submodules = list(
                    update_submodules(self._git, self.repository, self._depth, wanted.lfs, self._say)
                )
        return revision

    def remove_stale(self, artifacts: list[Artifact]) -> None:
        tracked = cache(lambda: set().union(*(each.tracked_paths() for each in (self.repository, *self._submodules))))
        with _as_failure():
            for artifact in artifacts:
                remove_untracked(self.repository.folder, artifact, lambda path: path in tracked())

    def _ask_remote_for(self, name: str | None) -> str:
        """The full name of a ref. A bare name means the branch if there is one, and no name the remote's HEAD."""
        if name is None or name == "HEAD":
            candidates = ["HEAD"]
        else:
            candidates = [name] if name.startswith("refs/") else [f"refs/heads/{name}", f"refs/tags/{name}"]
        found = self._git.list_remote(self._wanted.url, "--symref", *candidates)
        for candidate in filter(found.__contains__, candidates):
            return found[candidate].removeprefix("ref: ") if found[candidate].startswith("ref: ") else candidate
        missing = "default branch; push one or set git.branch" if candidates == ["HEAD"] else " or ".join(candidates)
        raise Failure("ref_not_found", f"{self._wanted.url} has no {missing}.")

    def _update(self, ref: str, tidy: bool) -> Revision:
        repository, commit = self.repository, self._wanted.commit
        local = ref.replace("refs/heads/", "refs/remotes/origin/", 1) if ref.startswith("refs/") else "refs/cicd/head"
        repository.fetch(f"+{ref}:{local}", self._depth)
        # Fetching the commit by its id would be quicker, but would not prove that the ref has it.
        deeper = (depth for depth in _DEEPER if repository.is_shallow)
        while commit and not repository.succeeds("merge-base", "--is-ancestor", f"{commit}^{{commit}}", local):
            if (depth := next(deeper, None)) is None:
                raise Failure(
                    "commit_not_found", f"The commit {commit} is not in the history of {ref}. Name the ref that has it."
                )
            repository.fetch(f"+{ref}:{local}", depth)
        repository.switch_to(commit or local, keep_submodules=self._wanted.submodules)
        commit, _, subject = repository.run("log", "-1", "--format=%H %s").rpartition("\n")[2].partition(" ")
        if tidy:
            repository.run("gc", "--auto", "--quiet")
        return Revision(os.fsencode(ref).decode(errors="replace"), commit, subject)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise Failure("checkout_failed", f"Checkout failed: {one_line(str(error))}") from None
