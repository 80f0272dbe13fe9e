"""Checks out each submodule as a repository of its own, so that it is cached, reset and repaired like a workspace."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from agent.git.command import Git, GitError
from agent.git.repository import Repository
from shared.runner.job import Failure

_MAX_NESTING = 10


def update_submodules(
    git: Git, parent: Repository, depth: int, lfs: bool, say: Callable[[str], None], nesting: int = 1
) -> Iterator[Repository]:
    for path, url, commit in _declared(parent):
        folder = parent.folder / path
        if url.startswith(("file:", "/", ".", "~")) or ":" not in url.partition("/")[0]:
            raise Failure(
                "checkout_failed", f"The submodule {path} is at {url}, on the agent's own disk. Use an SSH or HTTP URL."
            )
        if nesting > _MAX_NESTING or Path(os.path.realpath(folder)) != folder:
            raise Failure(
                "checkout_failed", f"The submodule {path} lies behind a link, or over {_MAX_NESTING} levels deep."
            )
        say(f"Submodule {path} is at {commit[:10]}")
        submodule = Repository(git, folder, url, lfs)
        _update(git, submodule, commit, depth, say)
        yield submodule
        yield from update_submodules(git, submodule, depth, lfs, say, nesting + 1)


def _update(git: Git, submodule: Repository, commit: str, depth: int, say: Callable[[str], None]) -> None:
    def attempt() -> None:
        if not submodule.succeeds("cat-file", "-e", commit):
            try:
                submodule.fetch(commit, depth)
            except GitError:  # an old server gives out only the tips of its refs
                submodule.fetch("+refs/heads/*:refs/remotes/origin/*", 0)
        submodule.switch_to(commit, keep_submodules=True)

    submodule.update(attempt, lambda: git.list_remote(submodule.url, "HEAD"), say)
    submodule.fill_lfs_files()


def _declared(parent: Repository) -> list[tuple[str, str, str]]:
    """The path, URL and commit of each."""
    commits = parent.submodule_commits()
    if not commits:
        return []
    parent.run("submodule", "--quiet", "init")  # resolves relative URLs, and writes them to .git/config
    urls = _settings(parent, "--local")
    return [
        (path, urls[f"{key.removesuffix('.path')}.url"], commits[path])
        for key, path in _settings(parent, "--blob=HEAD:.gitmodules").items()
        if key.endswith(".path") and path in commits and urls.get(f"{key.removesuffix('.path')}.update") != "none"
    ]


def _settings(repository: Repository, source: str) -> dict[str, str]:
    listing = repository.run("config", source, "--no-includes", "--list", "-z")
    return dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
