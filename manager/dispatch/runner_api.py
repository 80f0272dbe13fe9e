"""The calls of a runner's main loop."""

import logging
import time

from flask import Blueprint, Response, request

from manager.db.session import Reader
from manager.db.wakeups import runner_topic
from manager.dispatch import sessions
from manager.runners import commands
from manager.runners.identity import Credentials, authenticate, runner_call
from manager.web.inputs import body
from manager.web.parking import client_socket, park
from manager.web.replies import no_content, reply
from manager.web.services import services
from shared.protocol import Ack, Cancellations, Heartbeat, Poll, Register

log = logging.getLogger(__name__)
blueprint = Blueprint("runner_sessions", __name__, url_prefix="/api/agent")


@blueprint.post("/register")
def register() -> Response:
    manager = services()
    runner = manager.db.read(authenticate, Credentials(Credentials.of_request().token, session=None))
    registered = manager.db.write(sessions.register, runner, body(Register), request.remote_addr, manager.config.agent)
    log.info("The %s %s registered from %s.", runner.kind, runner.name, request.remote_addr)
    return reply(registered)


@blueprint.post("/heartbeat")
def heartbeat() -> Response:
    manager = services()
    runner, call = runner_call(Heartbeat)
    return reply(Cancellations(canceled=manager.db.write(sessions.heartbeat, runner, call, manager.config.agent)))


@blueprint.get("/commands")
def poll_commands() -> Response:
    manager = services()
    runner, call = runner_call(Poll)
    credentials = Credentials.of_request()
    deadline = time.monotonic() + (call.wait or manager.config.agent.command_wait_seconds)

    def has_offers(db: Reader) -> bool:
        # While parked, the runner may have been disabled, superseded or given a new token.
        return commands.has_offers(db, authenticate(db, credentials).id)

    with park(manager, runner_topic(runner.id), client_socket()) as parked:
        while not (manager.db.read(has_offers) and (offers := manager.db.write(commands.claim, runner.id))):
            if not parked.wait(deadline - time.monotonic()) or time.monotonic() >= deadline:
                return no_content()
    # Payloads are stored as JSON, and go out as they are.
    items = ",".join(f'{{"id":{offer.id},"type":"{offer.type}","payload":{offer.payload}}}' for offer in offers)
    return Response(f'{{"items":[{items}]}}', content_type="application/json")


@blueprint.post("/commands/<id:command_id>/ack")
def acknowledge(command_id: int) -> Response:
    runner, ack = runner_call(Ack)
    services().db.write(sessions.acknowledge, runner, command_id, ack)
    return reply({})
