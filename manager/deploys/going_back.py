"""Rollback, restart, and undoing the deploy of a lost agent."""

import json

from manager.db.session import Reader, Transaction
from manager.deploys import record
from manager.deploys.record import Deployment
from manager.errors import Conflict
from manager.projects.store import get_project, load_document
from manager.resources.fleet import DEPLOY_NEEDS
from manager.tasks import lifecycle, logs, store
from manager.tasks.creation import Trigger, check_queue_limit, create_task, destination, pending
from manager.tasks.promotion import of_build
from manager.tasks.store import Task

# Above any priority that a person may give.
_ROLLBACK_PRIORITY = 2000
_UNDO_PRIORITY = 3000


def roll_back(
    tx: Transaction, reference: str | int, name: str, to_task: int | None, subset: list[str] | None, username: str
) -> Task:
    project = get_project(tx, reference, lock=True)
    place = destination(tx, project, load_document(tx, project.id, project.revision).environment(name), subset)
    environment_id = place["environment_id"]
    unfinished = store.unfinished_in_environment(tx, environment_id)
    if to_task:
        goal = record.latest_deployment(tx, environment_id, origin_task_id=to_task, was_live=1)
        goal = goal or record.latest_deployment(tx, environment_id, build_id=to_task, was_live=1)
        if not goal:  # or a rollback would be a way around approval
            raise Conflict("never_live", f"Task {to_task} was never live in {name}. Deploy it instead.")
    elif not (goal := _release_before(tx, environment_id, json.loads(place["target_ids"]), unfinished)):
        raise Conflict("no_previous_release", f"{name} has no good release before the live one.")
    values = of_build(store.get_task(tx, goal.build_id)) | place | {"origin_id": goal.origin_task_id}
    task = create_task(
        tx,
        project,
        Trigger("rollback", username),
        kind="deploy",
        action="rollback",
        priority=_ROLLBACK_PRIORITY,
        **values,
    )
    for other in unfinished:
        if other.kind == "build" and other.turn is None:
            tx.update("task", other.id, superseded=1)
        elif other.action in ("deploy", "rollback") and other.status != "running":
            lifecycle.end_without_agent(
                tx, other, "canceled", "superseded", f"Superseded by the rollback, task {task.id}."
            )
    return task


def _release_before(
    db: Reader, environment_id: int, target_ids: list[int], unfinished: list[Task]
) -> Deployment | None:
    """The one before the newest release on any of the targets. One that is being started counts as live."""
    starting = {task.turn for task in unfinished if task.action == "deploy"}
    choices: list[tuple[int, int | None]] = []
    for target_id, entry in record.records_of(db, environment_id).items():
        if target_id not in target_ids:
            continue
        if entry.pending and entry.turn in starting:
            choices.append((entry.turn, entry.deployment_id))
        elif live := record.find_deployment(db, entry.deployment_id):
            choices.append((live.origin_turn, live.before_id))
    newest = max((turn for turn, _ in choices), default=None)
    return record.find_deployment(
        db, max((before for turn, before in choices if turn == newest and before), default=None)
    )


def restart(
    tx: Transaction, reference: str | int, name: str, subset: list[str] | None, username: str, queue_limit: int
) -> Task:
    project = get_project(tx, reference, lock=True)
    place = destination(tx, project, load_document(tx, project.id, project.revision).environment(name), subset)
    if not record.records_of(tx, place["environment_id"]):
        raise Conflict("nothing_live", f"Nothing has been deployed to {name} yet.")
    check_queue_limit(tx, project, queue_limit)
    values = {"parameters": "{}", "trusted": True, "needs": DEPLOY_NEEDS.key} | place
    return create_task(tx, project, Trigger("manual", username), kind="restart", action="restart", **values)


def undo_lost_deploy(tx: Transaction, lost: Task) -> None:
    """Its targets may be on two releases, or one may have started a release that no one has confirmed."""
    if lost.environment_id is None or lost.action == "restart" or (lost.turn is None and lost.action != "undo"):
        return
    records = record.records_of(tx, lost.environment_id)
    touched = [
        (target_id, state["name"])
        for target_id, state in zip(json.loads(lost.target_ids), json.loads(lost.targets), strict=True)
        if target_id in records and (records[target_id].turn == lost.turn or lost.action == "undo")
    ]
    if not touched:
        return
    task = create_task(
        tx,
        get_project(tx, lost.project_id, lock=True),
        Trigger("recovery", None),
        kind="deploy",
        action="undo",
        priority=_UNDO_PRIORITY,
        origin_id=lost.origin_id if lost.action == "undo" else lost.id,
        revision=lost.revision,
        parameters="{}",
        trusted=True,
        needs=DEPLOY_NEEDS.key,
        environment=lost.environment,
        environment_id=lost.environment_id,
        target_ids=json.dumps([target_id for target_id, _ in touched]),
        targets=pending([name for _, name in touched]),
    )
    logs.append(tx, lost.id, [logs.remark(tx, f"Task {task.id} takes its targets back to what they ran before.")])
