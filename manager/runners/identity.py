"""Who a runner is: its token, and the session of the process that registered last."""

from dataclasses import dataclass
from typing import TypeVar

from flask import request

from manager.auth.tokens import hash_token
from manager.db.session import Reader
from manager.errors import ApiError, Conflict, Forbidden
from manager.runners import store
from manager.runners.store import Runner
from manager.web.inputs import body, query
from manager.web.services import services
from shared.protocol import SESSION_HEADER, TOKEN_HEADER, FromRunner

Call = TypeVar("Call", bound=FromRunner)


@dataclass(frozen=True)
class Credentials:
    token: str
    session: str | None

    @classmethod
    def of_request(cls) -> "Credentials":
        return cls(request.headers.get(TOKEN_HEADER, "").strip(), request.headers.get(SESSION_HEADER) or None)


def authenticate(db: Reader, credentials: Credentials) -> Runner:
    runner = store.find_by_token_hash(db, hash_token(credentials.token))
    if not runner:
        problem = "The manager does not know this token" if credentials.token else f"{TOKEN_HEADER} is missing"
        raise ApiError(
            401,
            "unauthorized",
            f"{problem}. Create the runner or reset its token (POST /api/agents/:id/token, or /api/nodes/:id/token), "
            "put the token in server.token of the runner's config and restart it.",
        )
    if not runner.enabled:
        raise Forbidden(
            "runner_disabled",
            f"The {runner.kind} {runner.name} is disabled. "
            f'PUT /api/{runner.kind}s/{runner.id} {{"enabled": true}} enables it.',
        )
    if runner.session and credentials.session not in (None, runner.session):  # a restore forgets sessions
        raise Conflict(
            "superseded",
            f"Another process has registered as the {runner.kind} {runner.name}, so this one must stop. "
            "Give each runner a token of its own.",
        )
    return runner


def runner_call(model: type[Call]) -> tuple[Runner, Call]:
    """The calling runner and its message, which is the body of a POST and the query of anything else."""
    runner = services().db.read(authenticate, Credentials.of_request())
    call = body(model) if request.method == "POST" else query(model)
    if call.agent_id != runner.id:
        raise Forbidden(
            "token_mismatch", f"agentId {call.agent_id} is not this token's runner, whose id is {runner.id}."
        )
    return runner, call
