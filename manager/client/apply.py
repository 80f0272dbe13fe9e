"""Creates or replaces projects from their documents."""

from typing import Any

from manager.client.connection import Connection, Rejected, segment
from shared.errors import UserError


def apply_project(connection: Connection, document: Any, origin: str) -> tuple[str, dict[str, Any]]:
    """Returns `created`, `updated` or `unchanged`, and the project."""
    if not isinstance(document, dict):
        raise UserError(
            f"{origin} must be a project: a mapping with `name`, `git` and `steps`. Separate several with ---."
        )
    name = str(document.get("name") or "").strip()
    # A name that cannot be looked up is left for the manager to explain.
    is_name = name.strip(".") and not name.isdecimal() and "/" not in name and len(name) <= 100
    stored = connection.find(f"projects/{segment(name)}") if is_name else None
    try:
        if not stored:
            return "created", connection.call("POST", "projects", document)
        project = connection.call("PUT", f"projects/{stored['id']}", document)
    except Rejected as rejection:
        lines = [f"{field}: {problem}" for field, problem in rejection.fields.items()] or [rejection.message]
        raise UserError("\n  ".join([f"{origin} was not applied:", *lines])) from None
    return "unchanged" if project["revision"] == stored["revision"] else "updated", project
