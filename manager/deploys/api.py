"""Promotion, approval, rollback, restart and retry, and what each environment runs."""

import json
from typing import Annotated, Any

from flask import Response
from pydantic import Field

from manager.auth.guard import admin_blueprint, current_user
from manager.db.session import Reader, Transaction
from manager.deploys import going_back, record
from manager.errors import Conflict
from manager.projects.document import Environment
from manager.projects.store import find_environment_id, get_project, load_document
from manager.targets.store import TARGETS
from manager.tasks import promotion, queue
from manager.tasks.api import task_reply
from manager.tasks.creation import Trigger
from manager.tasks.store import Task, get_task
from manager.web.inputs import body
from manager.web.replies import listing, rfc3339
from manager.web.services import services
from shared.models import Document, Id, Label, Reference

blueprint = admin_blueprint("deploys")


class Subset(Document):
    targets: Annotated[list[Reference], Field(min_length=1, max_length=1000)] | None = None


class Promotion(Subset):
    environment: Label


class Rollback(Subset):
    task_id: Id | None = None


def _queue_limit() -> int:
    return services().config.agent.queue_limit


@blueprint.post("/tasks/<id:task_id>/deploy")
def promote(task_id: int) -> Response:
    wanted, trigger = body(Promotion), Trigger("manual", current_user().username)
    return task_reply(
        services().db.write(promotion.promote, task_id, wanted.environment, wanted.targets, trigger, _queue_limit()),
        201,
    )


@blueprint.post("/tasks/<id:task_id>/approve")
def approve(task_id: int) -> Response:
    return task_reply(services().db.write(promotion.decide, task_id, True, current_user().username))


@blueprint.post("/tasks/<id:task_id>/reject")
def reject(task_id: int) -> Response:
    return task_reply(services().db.write(promotion.decide, task_id, False, current_user().username))


@blueprint.post("/projects/<reference>/environments/<name>/rollback")
def roll_back(reference: str, name: str) -> Response:
    wanted, username = body(Rollback), current_user().username
    return task_reply(
        services().db.write(going_back.roll_back, reference, name, wanted.task_id, wanted.targets, username), 201
    )


@blueprint.post("/projects/<reference>/environments/<name>/restart")
def restart(reference: str, name: str) -> Response:
    targets, username = body(Subset).targets, current_user().username
    return task_reply(services().db.write(going_back.restart, reference, name, targets, username, _queue_limit()), 201)


@blueprint.post("/tasks/<id:task_id>/retry")
def retry(task_id: int) -> Response:
    return task_reply(services().db.write(_retry, task_id, current_user().username), 201)


def _retry(tx: Transaction, task_id: int, username: str) -> Task:
    task = get_task(tx, task_id)
    if not task.is_finished:
        raise Conflict("task_unfinished", f"Task {task.id} is still {task.status}. Wait for it or cancel it first.")
    if task.kind == "build":
        return queue.retry_build(tx, task, username, _queue_limit())
    name, subset = str(task.environment), list(map(str, json.loads(task.target_ids)))
    if task.action == "deploy":
        return promotion.promote(tx, task.id, name, subset, Trigger("retry", username), _queue_limit())
    if task.action == "rollback":
        return going_back.roll_back(tx, task.project_id, name, task.origin_id, subset, username)
    if task.action == "restart":
        return going_back.restart(tx, task.project_id, name, subset, username, _queue_limit())
    raise Conflict("not_retryable", f"Task {task.id} was a recovery. Deploy or roll back to bring the targets in line.")


@blueprint.get("/projects/<reference>/environments")
def list_environments(reference: str) -> Response:
    def read(db: Reader) -> list[dict[str, Any]]:
        project = get_project(db, reference)
        return [
            _describe(db, project.id, each) for each in load_document(db, project.id, project.revision).environments
        ]

    items = services().db.read(read)
    return listing(items, len(items))


def _describe(db: Reader, project_id: int, environment: Environment) -> dict[str, Any]:
    records = record.records_of(db, find_environment_id(db, project_id, environment.name))
    ids = [int(placement.target) for placement in environment.targets]
    names = TARGETS.names(db, ids)
    targets = []
    for target_id in ids:
        entry = records.get(target_id)
        live = record.find_deployment(db, entry.deployment_id) if entry and not entry.pending else None
        build = live and get_task(db, live.build_id)
        targets.append(
            {
                "id": target_id,
                "name": names.get(target_id),
                "state": "live" if live else "unknown" if entry and entry.pending else "none",
                "release": live and live.release_name,
                "taskId": live and live.origin_task_id,
                "buildId": build and build.id,
                "buildNumber": build and build.number,
                "commit": build and build.commit_id,
                "since": entry and rfc3339(entry.updated_at),
            }
        )
    return {"name": environment.name, "approval": environment.approval, "targets": targets}
