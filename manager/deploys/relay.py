"""Carries one phase of a deploy from the conducting agent to a node, and its result back."""

import time

from manager.db.session import Reader, Transaction
from manager.deploys.turns import take_turn
from manager.errors import Conflict, Forbidden, Unavailable
from manager.projects.document import Environment, Placement, ProjectDocument
from manager.projects.store import load_document
from manager.runners import commands
from manager.runners.commands import Command
from manager.runners.store import Runner, get_runner
from manager.targets.store import TARGETS, Target
from manager.tasks import lifecycle, logs
from manager.tasks.artifacts import archives_of
from manager.tasks.ownership import reporting_command, working_task
from manager.tasks.store import Task, get_task
from manager.tasks.variables import task_variables
from manager.web.services import Services
from shared.pipeline import Landing
from shared.protocol import CLOSING_PHASES, Archive, DeployResult, PhaseResult, Relay, Release, RunDeploy
from shared.units import MEGABYTE

_CANCELED = PhaseResult(ok=False, reason="canceled", message="Canceled.")


def request_phase(tx: Transaction, services: Services, agent: Runner, task_id: int, relay: Relay) -> int:
    """Returns the id of the phase's command, which is sent the first time that it is asked for."""
    task = working_task(tx, agent, task_id, "run_task", lock=True)
    if relay.cancel:
        task = lifecycle.cancel(tx, task_id, f"The agent {agent.name}")
    request_key = f"{relay.target_id}:{relay.phase}"
    if sent := commands.find_requested(tx, task_id, request_key):
        return sent.id
    if not task.trusted:
        raise Forbidden("untrusted", f"Task {task_id} is not trusted, so it cannot deploy.")
    if task.cancel_requested and relay.phase not in CLOSING_PHASES:
        raise Conflict("canceled", "Canceled.")
    document = load_document(tx, task.project_id, task.revision)
    environment, placement = _find_placement(task, document, relay.target_id)
    target = TARGETS.find(tx, relay.target_id)
    if not target:
        raise Conflict(
            "target_missing", f"The target was deleted after task {task_id} was queued. Run the build again."
        )
    _check_online(tx, services, target)
    command = RunDeploy(
        task_id=task_id,
        max_log_bytes=services.config.agent.max_log_megabytes * MEGABYTE,
        phase=relay.phase,
        keep_alive_seconds=min(30, services.config.agent.relay_timeout_seconds / 3),
        target=target.name,
        release=_release(tx, task, document, environment, placement, target),
        archives=_archives(tx, task, relay.archives) if relay.phase in ("upload", "deploy") else [],
    )
    return commands.send(tx, target.node_id, task_id, "run_deploy", command, environment.secrets.values(), request_key)


def _find_placement(task: Task, document: ProjectDocument, target_id: int) -> tuple[Environment, Placement]:
    if task.environment:
        environment = document.environment(task.environment)
        for placement in environment.targets:
            if int(placement.target) == target_id:
                return environment, placement
    raise Forbidden("not_assigned", f"Task {task.id} does not deploy to target {target_id}.")


def _check_online(tx: Transaction, services: Services, target: Target) -> None:
    node = get_runner(tx, "node", target.node_id)
    timeout = services.config.agent.heartbeat_timeout_seconds
    if node.is_online(tx.now(), timeout):
        return
    if node.enabled and node.online_at and services.uptime.seconds < timeout:
        raise Unavailable("starting", f"The manager has just started, and has yet to hear from the node {node.name}.")
    remedy = "is offline. Start `cicd-node run` on its host" if node.enabled else "is disabled. Enable it"
    raise Conflict("runner_offline", f"The node {node.name} {remedy}, then retry.")


def _release(
    tx: Transaction,
    task: Task,
    document: ProjectDocument,
    environment: Environment,
    placement: Placement,
    target: Target,
) -> Release:
    turn, owner = take_turn(tx, task, environment.name)
    landing = Landing.model_construct(**{field: getattr(environment, field) for field in Landing.model_fields})
    landing.env = environment.env | placement.env
    place = {"CICD_ENVIRONMENT": environment.name, "CICD_TARGET": target.name}
    return Release(
        name=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(turn))}-build-{task.number}",
        path=str(placement.path or environment.path),
        turn=turn,
        owner=owner,
        owner_label=f"{environment.name} of the project {document.name}",
        landing=landing,
        variables=document.env | landing.env | task_variables(task, document) | place,
    )


def _archives(db: Reader, task: Task, expected: list[int]) -> list[Archive]:
    stored = [archive for archive in archives_of(db, task.id) if archive.seq in expected]
    if len(stored) < len(set(expected)):
        message = "An artifact with `store: false` has expired (agent.relayRetentionMinutes). Run the build again."
        raise Conflict("artifact_missing", message)
    return [
        Archive(seq=archive.seq, name=archive.name, to=archive.destination, size=archive.size, sha256=archive.sha256)
        for archive in stored
    ]


def phase_result(services: Services, task_id: int, command_id: int, relay: Relay) -> PhaseResult | None:
    """The result if there is one. Gives up on a phase that was canceled before it began, or that has stalled."""

    def look(db: Reader) -> tuple[Command | None, Task, int]:
        return commands.find_command(db, command_id), get_task(db, task_id), db.now()

    command, task, now = services.db.read(look)
    if command and command.result:
        return PhaseResult.model_validate_json(command.result)
    if not command or command.status not in commands.OPEN:
        raise Conflict("task_finished", f"Task {task_id} has ended ({task.status}).")
    timeout = services.config.agent.relay_timeout_seconds
    if task.cancel_requested and relay.phase not in CLOSING_PHASES and command.status in commands.UNACKED:
        services.db.write(commands.close, command_id, "expired", commands.UNACKED, _CANCELED)
    elif min((now - command.progress_at) / 1000, services.uptime.seconds) > timeout:
        message = f"The node made no progress for {timeout:g} s (agent.relayTimeoutSeconds). Look at its log."
        stalled = PhaseResult(ok=False, reason="relay_timeout", message=message)
        services.db.write(commands.close, command_id, "expired", commands.OPEN, stalled)
    return None


def take_result(tx: Transaction, node: Runner, result: DeployResult) -> None:
    task, command = reporting_command(tx, node, result.task_id, result.command_id)
    if command.type != "run_deploy":
        raise Forbidden("not_assigned", f"Command {command.id} is not a deploy.")
    if commands.close(tx, command.id, "done", ("acked",), result):
        return
    if commands.close(tx, command.id, "done", ("expired",), result):
        verdict = "succeeded" if result.ok else "failed"
        late = f"{node.name} reported later that the phase {result.phase} {verdict}: {result.message}"
        logs.append(tx, task.id, [logs.remark(tx, late)])
