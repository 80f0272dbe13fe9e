"""The relay's two ends: the agent asks and waits, the node answers."""

import time

from flask import Blueprint, Response

from manager.db.wakeups import command_topic
from manager.deploys import relay
from manager.runners.identity import runner_call
from manager.web.parking import client_socket, park
from manager.web.replies import no_content, reply
from manager.web.services import services
from shared.protocol import Cancellations, DeployResult, Relay

blueprint = Blueprint("runner_deploys", __name__, url_prefix="/api/agent")

_RECHECK_SECONDS = 0.25


@blueprint.post("/tasks/<id:task_id>/relay")
def relay_phase(task_id: int) -> Response:
    manager = services()
    agent, call = runner_call(Relay)
    command_id = manager.db.write(relay.request_phase, manager, agent, task_id, call)
    deadline = time.monotonic() + min(call.wait, manager.config.agent.command_wait_seconds)
    with park(manager, command_topic(command_id), client_socket()) as parked:
        while not (result := relay.phase_result(manager, task_id, command_id, call)):
            if time.monotonic() >= deadline or not parked.wait(_RECHECK_SECONDS):
                return no_content()
    return reply(result)


@blueprint.post("/deploy/result")
def post_deploy_result() -> Response:
    node, result = runner_call(DeployResult)
    services().db.write(relay.take_result, node, result)
    return reply(Cancellations(canceled=[]))
