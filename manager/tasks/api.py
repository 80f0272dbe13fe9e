from collections.abc import Iterator
from typing import Literal

from flask import Response, request
from pydantic import Field

from manager.auth.guard import admin_blueprint, current_user
from manager.errors import NotFound
from manager.projects.store import get_project
from manager.tasks import artifacts, cases, lifecycle, logs, queue, store, streams
from manager.tasks.creation import Trigger
from manager.tasks.store import Task, TaskStatus
from manager.tasks.view import describe_tasks
from manager.web.inputs import Page, body, query
from manager.web.parking import client_socket
from manager.web.replies import download, listing, reply, rfc3339
from manager.web.services import services
from shared.models import Count, Document, Reference
from shared.validation import suggest, validate

blueprint = admin_blueprint("tasks")


class TaskFilter(Page):
    project_id: Reference | None = None
    status: TaskStatus | None = None
    kind: Literal["build", "deploy", "restart"] | None = None


class CaseFilter(Page):
    status: Literal["passed", "failed", "error", "skipped"] | None = None


class LogPosition(Document):
    after: Count = 0


class LogPage(LogPosition):
    limit: int = Field(default=1000, ge=1, le=10_000)


class LastEvent(Document):
    after: Count = Field(alias="Last-Event-ID")


def task_reply(task: Task, status: int = 200) -> Response:
    manager = services()
    return reply(manager.db.read(describe_tasks, [task], manager.config.agent)[0], status)


@blueprint.post("/projects/<reference>/tasks")
def queue_build(reference: str) -> Response:
    manager = services()
    trigger = Trigger("manual", current_user().username)
    limit = manager.config.agent.queue_limit
    return task_reply(manager.db.write(queue.enqueue_build, reference, body(queue.BuildRequest), trigger, limit), 201)


@blueprint.get("/tasks")
def list_tasks() -> Response:
    manager, wanted = services(), query(TaskFilter)
    project_id = manager.db.read(get_project, wanted.project_id).id if wanted.project_id else None
    tasks, total = manager.db.read(
        store.list_tasks, project_id, wanted.status, wanted.kind, wanted.limit, wanted.offset
    )
    return listing(manager.db.read(describe_tasks, tasks, manager.config.agent), total)


@blueprint.get("/tasks/<id:task_id>")
def get_task(task_id: int) -> Response:
    return task_reply(services().db.read(store.get_task, task_id))


@blueprint.post("/tasks/<id:task_id>/cancel")
def cancel_task(task_id: int) -> Response:
    return task_reply(services().db.write(lifecycle.cancel, task_id, current_user().username))


@blueprint.get("/tasks/<id:task_id>/logs")
def log_page(task_id: int) -> Response:
    db, page = services().db, query(LogPage)
    task = db.read(store.get_task, task_id)
    lines = db.read(logs.read_lines, task_id, page.after, page.limit)
    return listing(lines, max(task.log_lines, lines[-1]["seq"] if lines else 0))


@blueprint.get("/tasks/<id:task_id>/log")
def log_text(task_id: int) -> Response:
    db = services().db
    return _stream(streams.plain_text(db, db.read(store.get_task, task_id)), "text/plain")


@blueprint.get("/tasks/<id:task_id>/events")
def task_events(task_id: int) -> Response:
    manager = services()
    manager.db.read(store.get_task, task_id)
    resumed = request.headers.get("Last-Event-ID")
    after = validate(LastEvent, {"Last-Event-ID": resumed}).after if resumed else query(LogPosition).after
    return _stream(streams.events(manager, task_id, after, client_socket()), "text/event-stream")


def _stream(blocks: Iterator[bytes], media_type: str) -> Response:
    return Response(blocks, mimetype=media_type, headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


@blueprint.get("/tasks/<id:task_id>/tests")
def list_tests(task_id: int) -> Response:
    db, wanted = services().db, query(CaseFilter)
    db.read(store.get_task, task_id)
    return listing(*db.read(cases.page, task_id, wanted.status, wanted.limit, wanted.offset))


def _kept_archives(task_id: int) -> list[artifacts.StoredArchive]:
    db = services().db
    task = db.read(store.get_task, task_id)
    return [
        archive for archive in db.read(artifacts.archives_of, task.build_id or task.id) if archive.store == "artifact"
    ]


@blueprint.get("/tasks/<id:task_id>/artifacts")
def list_artifacts(task_id: int) -> Response:
    items = [
        {"name": archive.name, "size": archive.size, "sha256": archive.sha256, "createdAt": rfc3339(archive.created_at)}
        for archive in _kept_archives(task_id)
    ]
    return listing(items, len(items))


@blueprint.get("/tasks/<id:task_id>/artifacts/<name>")
def download_artifact(task_id: int, name: str) -> Response:
    archives = {archive.name: archive for archive in _kept_archives(task_id)}
    if name not in archives:
        raise NotFound(f"Task {task_id} has no artifact {name[:100]!r}; {suggest(name, list(archives))}")
    archive = archives[name]
    return download(artifacts.open_archive(services(), archive), archive.size, archive.sha256, f"{name}.tar.gz")
