"""Saving, deleting and showing projects."""

from typing import Any

from manager.db.session import NOW, Duplicate, Reader, Transaction
from manager.errors import Conflict
from manager.projects import store
from manager.projects.document import ProjectDocument
from manager.projects.store import Project
from manager.targets.store import find_target, list_targets, target_names
from manager.web.replies import rfc3339
from shared.validation import Invalid, suggest

READ_ONLY = ("id", "revision", "createdAt", "updatedAt")


def save_project(tx: Transaction, reference: str | None, document: ProjectDocument) -> Project:
    """Creates the project if `reference` is None. Saving what is stored already changes nothing."""
    project = None if reference is None else store.get_project(tx, reference, lock=True)
    document = _with_target_ids(tx, document)
    if project and store.load_document(tx, project.id, project.revision).to_json() == document.to_json():
        return project
    revision = project.revision + 1 if project else 1
    values = {"name": document.name, "revision": revision, "updated_at": NOW}
    try:
        if project:
            tx.update("project", project.id, **values)
        project_id = project.id if project else tx.insert("project", created_at=NOW, **values)
    except Duplicate:
        raise Conflict(
            "name_taken", f"name: the project {document.name!r} exists already. Choose another name."
        ) from None
    store.add_revision(tx, project_id, revision, document)
    return store.get_project(tx, project_id)


def _with_target_ids(tx: Transaction, document: ProjectDocument) -> ProjectDocument:
    document = document.model_copy(deep=True)
    mistakes = {}
    owners: dict[tuple[int, str | None], str] = {}
    for index, environment in enumerate(document.environments):
        seen = set()
        for position, placement in enumerate(environment.targets):
            field = f"environments[{index}].targets[{position}]"
            target = find_target(tx, placement.target, lock=True)
            if not target:
                known = [target.name for target in list_targets(tx, 1000, 0)]
                raise Invalid({field: f"there is no target {placement.target!r}; {suggest(placement.target, known)}"})
            path = placement.path or environment.path
            owner = owners.setdefault((target.id, path), environment.name)
            if target.id in seen:
                mistakes[field] = f"{target.name} is listed twice; for two copies on one host, create a second target"
            elif owner != environment.name:
                mistakes[field] = (
                    f"{path} on {target.name} is already the path of {owner}; give each environment its own"
                )
            seen.add(target.id)
            placement.target = str(target.id)
    if mistakes:
        raise Invalid(mistakes)
    return document


def delete_project(tx: Transaction, reference: str) -> None:
    project = store.get_project(tx, reference, lock=True)
    if tasks := store.count_unfinished_tasks(tx, project.id):
        raise Conflict("in_use", f"{project.name} has {tasks} unfinished task(s). Wait for them or cancel them first.")
    tx.update("project", project.id, name=None)
    store.link_targets(tx, project.id, set())


def describe_project(db: Reader, project: Project) -> dict[str, Any]:
    document = store.load_document(db, project.id, project.revision)
    names = target_names(db, document.target_ids())
    shown = document.to_json()
    for environment in shown["environments"]:
        for position, placement in enumerate(environment["targets"]):
            name = names.get(int(placement["target"]), placement["target"])
            plain = "path" not in placement and not placement["env"]
            environment["targets"][position] = name if plain else placement | {"target": name}
    times = {"createdAt": rfc3339(project.created_at), "updatedAt": rfc3339(project.updated_at)}
    return {"id": project.id, **shown, "revision": project.revision, **times}
