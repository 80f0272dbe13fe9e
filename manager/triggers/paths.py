"""A webhook's `paths`. `*` stays within a folder, `**` is any number of folders, and a folder has all below it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def any_wanted(paths: Iterable[str], patterns: list[str]) -> bool:
    """The last pattern that matches a path decides, and one that starts with ! leaves it out."""
    rules = [(not pattern.startswith("!"), _parts(pattern.removeprefix("!"))) for pattern in reversed(patterns)]
    unmatched = patterns[0].startswith("!")
    return any(
        next((wanted for wanted, parts in rules if _matches(parts, path.split("/"))), unmatched) for path in paths
    )


def _parts(pattern: str) -> list[str]:
    parts = []
    for part in pattern.split("/"):
        if part.startswith("**") and part != "**":  # as in **.md
            parts += ["**", part[1:]]
        elif part not in ("", "."):
            parts.append(part)
    return parts


def _matches(parts: list[str], names: list[str]) -> bool:
    """Follows every way at once, so no pattern makes it backtrack."""
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {index + 1 for index in reached if index < len(names) and fnmatchcase(names[index], part)}
        if not reached:
            return False
    return True
