"""Hands queued tasks to agents.

A round plans on a view that may be stale, and each assignment is then checked under row locks and
a unique key. So any number of processes can dispatch at once; losing a race is an ordinary outcome.
"""

import json

from manager.config import AgentConfig
from manager.db.database import Database
from manager.db.session import Duplicate, Reader, Transaction
from manager.projects.document import ProjectDocument
from manager.projects.store import load_document
from manager.runners import commands
from manager.runners.fleet import Candidate, choose_agent, online_agents
from manager.runners.store import find_runner
from manager.tasks import lifecycle, store
from manager.tasks.store import Task
from manager.tasks.variables import task_variables
from shared.protocol import Checkout, Deploy, DeployTarget, RunTask
from shared.units import MEGABYTE


def dispatch_round(db: Database, config: AgentConfig) -> bool:
    """Returns whether another round might start more."""
    queue, online = db.read(_look, config)
    tried: set[int] = set()
    for task_id, project_id in queue:
        agent = choose_agent(online)
        if not isinstance(agent, Candidate):
            return False
        if project_id not in tried:
            tried.add(project_id)
            if not db.write(assign, task_id, agent.id, config):
                return True  # the view was stale
            agent.load += 1
    return len(queue) == config.dispatch_batch_size


def _look(db: Reader, config: AgentConfig) -> tuple[list[tuple[int, int]], list[Candidate]]:
    queue = store.startable_tasks(db, config.dispatch_batch_size)
    return queue, online_agents(db, config.heartbeat_timeout_seconds) if queue else []


def assign(tx: Transaction, task_id: int, agent_id: int, config: AgentConfig) -> bool:
    agent = find_runner(tx, "agent", agent_id, lock=True)
    if not agent or agent.declining is not None or not agent.is_online(tx.now(), config.heartbeat_timeout_seconds):
        return False
    if store.count_running_on(tx, agent_id) >= agent.capacity:
        return False
    task = store.find_task(tx, task_id, lock=True)
    if not task or task.status != "queued":
        return False
    try:
        lifecycle.start(tx, task, agent_id)
    except Duplicate:
        return False
    commands.send(
        tx, agent_id, task_id, "run_task", _run_task(task, load_document(tx, task.project_id, task.revision), config)
    )
    return True


def _run_task(task: Task, document: ProjectDocument, config: AgentConfig) -> RunTask:
    git = document.git
    return RunTask(
        task_id=task.id,
        max_log_bytes=config.max_log_megabytes * MEGABYTE,
        project_id=task.project_id,
        checkout=Checkout(url=git.url, ref=task.ref, commit=task.commit_id, depth=git.depth, cache=git.cache),
        variables=document.env,
        overrides=task_variables(task, document),
        steps=[
            step.model_copy(update={"name": name})
            for step, name in zip(document.steps, document.step_names(), strict=True)
        ],
        artifacts=document.artifacts,
        deploy=_deploy(task, document),
    )


def _deploy(task: Task, document: ProjectDocument) -> Deploy | None:
    if not task.environment:
        return None
    environment = document.environment(task.environment)
    targets = [
        DeployTarget(id=int(placement.target), name=state["name"])
        for placement, state in zip(environment.targets, json.loads(task.targets), strict=True)
    ]
    return Deploy(
        environment=environment.name, targets=targets, batch=environment.batch, migrates=bool(environment.migrate)
    )
