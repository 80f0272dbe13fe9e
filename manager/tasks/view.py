"""A task as the API shows it. Why it waits is worked out on reading, so it is never stale."""

import json
from typing import Any

from manager.config import AgentConfig
from manager.db.session import Reader
from manager.runners.fleet import Candidate, QueueReason, choose_agent, online_agents
from manager.tasks import store
from manager.tasks.store import Task
from manager.web.replies import rfc3339

Waiting = tuple[QueueReason | None, str | None]


def describe_tasks(db: Reader, tasks: list[Task], config: AgentConfig) -> list[dict[str, Any]]:
    names = store.project_names(db, {task.project_id for task in tasks})
    queued = {task.project_id for task in tasks if task.status == "queued"}
    building = store.running_builds(db, queued) if queued else {}
    online = online_agents(db, config.heartbeat_timeout_seconds) if queued - building.keys() else []
    return [
        _describe(
            task,
            names.get(task.project_id),
            _why_waiting(building.get(task.project_id), online) if task.status == "queued" else (None, task.message),
        )
        for task in tasks
    ]


def _why_waiting(running_number: int | None, online: list[Candidate]) -> Waiting:
    if running_number:
        return "project_running", f"Waiting for build #{running_number} of this project to end."
    choice = choose_agent(online)
    if choice == "agent_offline":
        return "agent_offline", "Waiting for an agent: none is online. Start one with `cicd-agent run`."
    if choice == "agent_busy":
        excuse = next((candidate.declining for candidate in online if candidate.declining), None)
        return "agent_busy", "Waiting for an agent: all are busy." + (f" One takes no work: {excuse}" if excuse else "")
    return None, None


def _describe(task: Task, project: str | None, waiting: Waiting) -> dict[str, Any]:
    queue_reason, message = waiting
    return {
        "id": task.id,
        "number": task.number,
        "projectId": task.project_id,
        "projectName": project,
        "kind": task.kind,
        "status": task.status,
        "phase": task.phase,
        "progress": task.progress,
        "message": message,
        "reason": task.reason,
        "queueReason": queue_reason,
        "priority": task.priority,
        "agentId": task.agent_id,
        "ref": task.ref,
        "commit": task.commit_id,
        "commitMessage": task.commit_message,
        "environment": task.environment,
        "parameters": json.loads(task.parameters),
        "trigger": task.trigger_kind,
        "triggeredBy": task.triggered_by,
        "createdAt": rfc3339(task.created_at),
        "startedAt": rfc3339(task.started_at),
        "finishedAt": rfc3339(task.finished_at),
        "steps": _timed(task.steps, "exitCode"),
        "targets": _timed(task.targets, "message"),
    }


def _timed(states: str, detail: str) -> list[dict[str, Any]]:
    return [
        {
            "name": state["name"],
            "status": state["status"],
            "startedAt": rfc3339(state.get("startedAt")),
            "durationMs": state.get("durationMs"),
            detail: state.get(detail),
        }
        for state in json.loads(states)
    ]
