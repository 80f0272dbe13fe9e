"""Tasks that land a stored build, and their approval."""

import json
from typing import Any

from manager.db.session import Reader, Transaction
from manager.errors import ApiError, Conflict, Forbidden
from manager.projects.store import current_document, get_project
from manager.resources.fleet import DEPLOY_NEEDS
from manager.tasks import lifecycle, logs, store
from manager.tasks.artifacts import is_whole
from manager.tasks.creation import Trigger, check_queue_limit, create_task, destination
from manager.tasks.store import Task
from shared.validation import Invalid


def of_build(build: Task) -> dict[str, Any]:
    """The columns that a deploy task takes from the build that it lands."""
    copied = {name: getattr(build, name) for name in ("ref", "commit_id", "commit_message", "parameters", "image")}
    return copied | {"build_id": build.id, "build_number": build.number, "trusted": True, "needs": DEPLOY_NEEDS.key}


def promote(
    tx: Transaction,
    task_id: int,
    environment_name: str,
    subset: list[str] | None,
    trigger: Trigger,
    queue_limit: int | None,
) -> Task:
    """A deploy task stands for the build that it landed."""
    named = store.get_task(tx, task_id)
    project = get_project(tx, named.project_id, lock=True)
    build = store.get_task(tx, named.build_id or named.id)
    _check_promotable(tx, build)
    environment = current_document(tx, project).environment(environment_name)
    if queue_limit:
        check_queue_limit(tx, project, queue_limit)
    place = destination(tx, project, environment, subset)
    older = store.unfinished_in_environment(tx, place["environment_id"])
    status = "waiting" if environment.approval else "queued"
    task = create_task(tx, project, trigger, kind="deploy", action="deploy", status=status, **of_build(build), **place)
    for waiting in older:
        if waiting.status == "waiting":
            lifecycle.end_without_agent(tx, waiting, "canceled", "superseded", f"Superseded by task {task.id}.")
    return task


def _check_promotable(db: Reader, build: Task) -> None:
    if not build.trusted:
        raise Forbidden("untrusted", f"Task {build.id} is an untrusted build, so it cannot be deployed.")
    if build.kind != "build" or not (
        build.status == "success" or (build.is_finished and build.phase in ("deploy", "start"))
    ):
        raise Conflict("not_promotable", f"Task {build.id} is not a finished build whose artifacts were all uploaded.")
    if not is_whole(db, build, kept_only=True):
        raise Conflict(
            "not_promotable", f"Task {build.id} has an artifact with `store: false`. Build it again to deploy."
        )


def request_approval(tx: Transaction, task_id: int) -> None:
    """After a build for an environment with `approval`, the deploy is a task of its own."""
    build = store.get_task(tx, task_id)
    if build.kind != "build" or build.status != "success" or not build.environment or json.loads(build.target_ids):
        return
    try:
        if build.superseded:
            raise Conflict("superseded", "A rollback came after this build was requested.")
        deploy = promote(tx, build.id, build.environment, None, Trigger(build.trigger_kind, build.triggered_by), None)
        note = f"Its deploy to {build.environment} is task {deploy.id}, which needs `cicd approve {deploy.id}`."
    except (ApiError, Invalid) as refusal:
        note = f"It will not be deployed: {refusal}"
    logs.append(tx, build.id, [logs.remark(tx, note)])
    tx.update("task", build.id, message=f"{build.message or ''} {note}".strip())


def decide(tx: Transaction, task_id: int, approved: bool, username: str) -> Task:
    task = store.get_task(tx, task_id, lock=True)
    if task.status != "waiting":
        raise Conflict("not_waiting", f"Task {task.id} is {task.status}, not waiting for approval.")
    if approved:
        lifecycle.approve(tx, task, username)
    else:
        lifecycle.end_without_agent(tx, task, "canceled", "rejected", f"Rejected by {username}.")
    return store.get_task(tx, task_id)
