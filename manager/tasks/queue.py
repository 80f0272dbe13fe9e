"""Puts builds in the queue."""

import json
from dataclasses import dataclass

from pydantic import Field

from manager.db.session import NOW, Transaction
from manager.db.wakeups import DISPATCH
from manager.errors import Conflict, Forbidden
from manager.projects.git import CommitId, GitRef, GitSource, full_ref
from manager.projects.store import get_project, load_document
from manager.resources.fleet import Needs
from manager.targets.store import TARGETS
from manager.tasks import store
from manager.tasks.store import Task
from shared.models import Document, Label, Variables


class BuildRequest(Document):
    ref: GitRef | None = None
    commit: CommitId | None = None
    parameters: Variables = {}
    environment: Label | None = None
    priority: int = Field(default=0, ge=-1000, le=1000)
    # For a script that builds whatever was pushed: the caller's own standing then lends no trust.
    trust_by_ref: bool = False


@dataclass(frozen=True)
class Trigger:
    kind: str
    by: str | None


def enqueue_build(
    tx: Transaction, reference: str | int, request: BuildRequest, trigger: Trigger, queue_limit: int
) -> Task:
    # The project's row lock orders its task numbers, and makes the count and the insert one step.
    project = get_project(tx, reference, lock=True)
    document = load_document(tx, project.id, project.revision)
    parameters = document.resolve_parameters(request.parameters)
    placements = document.environment(request.environment).targets if request.environment else []
    names = TARGETS.names(tx, {int(placement.target) for placement in placements})
    ref, trusted = _ref_and_trust(document.git, request)
    if request.environment and not trusted:
        raise Forbidden(
            "untrusted", f"{ref or 'HEAD'} is not in git.trusted of {project.name}, so it cannot be deployed."
        )
    if store.count_queued(tx, project.id) >= queue_limit:
        raise Conflict(
            "queue_full",
            f"{project.name} has {queue_limit} queued tasks already. Wait, cancel some, or raise agent.queueLimit.",
        )
    number = project.last_task_number + 1
    tx.update("project", project.id, last_task_number=number)
    task_id = tx.insert(
        "task",
        project_id=project.id,
        revision=project.revision,
        number=number,
        kind="build",
        status="queued",
        priority=request.priority,
        trigger_kind=trigger.kind,
        triggered_by=trigger.by,
        trusted=trusted,
        needs=Needs(frozenset(map(int, document.resource_references())), trusted).key,
        ref=ref,
        commit_id=request.commit,
        environment=request.environment,
        parameters=json.dumps(parameters),
        steps=_pending(document.step_names()),
        targets=_pending([names[int(placement.target)] for placement in placements]),
        created_at=NOW,
    )
    tx.update("task", task_id, queue_seq=task_id)  # ids never repeat
    tx.wake(DISPATCH)
    return store.get_task(tx, task_id)


def retry_task(tx: Transaction, task_id: int, username: str, queue_limit: int) -> Task:
    """The same commit and parameters, on the project as it is now."""
    task = store.get_task(tx, task_id)
    if not task.is_finished:
        raise Conflict("task_unfinished", f"Task {task.id} is still {task.status}. Wait for it or cancel it first.")
    project = get_project(tx, task.project_id)
    declared = {parameter.name for parameter in load_document(tx, project.id, project.revision).parameters}
    request = BuildRequest.model_construct(
        ref=task.ref,
        commit=task.commit_id,
        parameters={name: value for name, value in json.loads(task.parameters).items() if name in declared},
        environment=task.environment,
        priority=task.priority,
        trust_by_ref=not task.trusted,
    )
    return enqueue_build(tx, task.project_id, request, Trigger("retry", username), queue_limit)


def _ref_and_trust(git: GitSource, request: BuildRequest) -> tuple[str | None, bool]:
    ref = request.ref or git.default_ref
    if not request.trust_by_ref:
        return ref, True
    # The agent would let a bare name fall back to a tag, which must not inherit the branch's trust.
    pinned = ref and full_ref(ref)
    return (pinned, True) if git.trusts(pinned) else (ref, False)


def _pending(names: list[str]) -> str:
    return json.dumps([{"name": name, "status": "pending"} for name in names])
