"""The calls of a runner's main loop."""

import json
import logging
import time

from flask import Blueprint, Response, request

from manager.credentials.store import reveal
from manager.db.session import Reader
from manager.db.wakeups import runner_topic
from manager.dispatch import sessions
from manager.errors import Forbidden
from manager.runners import commands, keys
from manager.runners.identity import Credentials, authenticate, runner_call
from manager.runners.store import Runner
from manager.tasks.ownership import own_command
from manager.web.inputs import body
from manager.web.parking import client_socket, park
from manager.web.replies import no_content, reply
from manager.web.services import services
from shared.protocol import (
    PROTOCOL_VERSION,
    Ack,
    Cancellations,
    Command,
    CommandResult,
    Heartbeat,
    Identity,
    KeyReport,
    Poll,
    Register,
    Vault,
)
from shared.version import VERSION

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
    return reply({"items": manager.db.read(_handed_over, runner, offers, manager.config.auth.encrypt_key)})


def _handed_over(db: Reader, runner: Runner, offers: list[commands.Offer], encrypt_key: str) -> list[Command]:
    revoked = keys.revoked_fingerprints(db, runner.id) if runner.kind == "agent" else []
    items = []
    for offer in offers:
        payload = json.loads(offer.payload)
        credentials = reveal(db, json.loads(offer.credential_ids), encrypt_key)
        if credentials or revoked:
            payload["vault"] = Vault(credentials=credentials, revoked_keys=revoked).to_json()
        items.append(Command(id=offer.id, type=offer.type, payload=payload))
    return items


@blueprint.post("/commands/<id:command_id>/ack")
def acknowledge(command_id: int) -> Response:
    runner, ack = runner_call(Ack)
    services().db.write(sessions.acknowledge, runner, command_id, ack)
    return reply({})


@blueprint.post("/commands/<id:command_id>/result")
def answer(command_id: int) -> Response:
    db = services().db
    runner, call = runner_call(CommandResult)
    if db.read(own_command, runner, command_id).task_id is not None:
        raise Forbidden("not_assigned", f"Command {command_id} belongs to a task, and is answered by its reports.")
    db.write(commands.close, command_id, "done", ("acked",), call.result)
    return reply({})


@blueprint.post("/keys")
def report_key() -> Response:
    runner, call = runner_call(KeyReport)
    if runner.kind != "agent":
        raise Forbidden("not_assigned", "Only an agent has Git keys.")
    services().db.write(keys.record_key, runner.id, call.key)
    return reply({})


@blueprint.get("/whoami")
def whoami() -> Response:
    manager = services()
    runner = manager.db.read(authenticate, Credentials.of_request())
    online = runner.is_online(manager.db.read(Reader.now), manager.config.agent.heartbeat_timeout_seconds)
    return reply(
        Identity(
            agent_id=runner.id,
            kind=runner.kind,
            name=runner.name,
            online=online,
            protocol=PROTOCOL_VERSION,
            version=VERSION,
        )
    )
