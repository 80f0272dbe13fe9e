"""Composes `run_task` from a task's snapshot. This is where an untrusted build is denied its secrets."""

import json

from manager.config import AgentConfig
from manager.db.session import Transaction
from manager.projects.document import ProjectDocument
from manager.projects.store import load_document
from manager.runners import commands
from manager.tasks.store import Task
from manager.tasks.variables import task_variables
from shared.pipeline import Pipeline
from shared.protocol import Checkout, Deploy, DeployTarget, RunTask, Toolchain
from shared.units import MEGABYTE


def send_run_task(tx: Transaction, task: Task, agent_id: int, toolchains: list[Toolchain], config: AgentConfig) -> None:
    document = load_document(tx, task.project_id, task.revision)
    git = document.git
    command = RunTask(
        task_id=task.id,
        max_log_bytes=config.max_log_megabytes * MEGABYTE,
        project_id=task.project_id,
        checkout=Checkout(
            **dict(git.remote(task.project_id)),
            ref=task.ref,
            commit=task.commit_id,
            depth=git.depth,
            cache=git.cache,
            submodules=git.submodules,
            lfs=git.lfs,
        ),
        variables=document.env,
        overrides=task_variables(task, document),
        trusted=bool(task.trusted),
        secrets=document.secrets if task.trusted else {},
        toolchains=toolchains,
        pipeline=Pipeline.model_construct(steps=document.steps, artifacts=document.artifacts),
        pipeline_file=document.pipeline_file,
        deploy=_deploy(task, document),
    )
    registry_logins = [step.credential for step in document.steps] if task.trusted else []
    commands.send(
        tx, agent_id, task.id, "run_task", command, [git.credential, *command.secrets.values(), *registry_logins]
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
