import logging

from flask import Blueprint, Response, request
from pydantic import Field

from manager.auth import passwords, store
from manager.auth.tokens import issue_token
from manager.errors import ApiError
from manager.web.inputs import body
from manager.web.replies import reply
from manager.web.services import services
from shared.models import Document, Label

log = logging.getLogger(__name__)
blueprint = Blueprint("auth", __name__, url_prefix="/api/auth")


class Login(Document):
    username: Label
    password: str = Field(max_length=passwords.MAX_CHARACTERS)


@blueprint.post("/login")
def login() -> Response:
    manager = services()
    attempt = body(Login)
    user = manager.db.read(store.find_user_by_name, attempt.username)
    matches = passwords.password_matches(attempt.password, user.password_hash if user else None)
    if not (user and matches and user.enabled):
        log.warning("A sign-in from %s failed.", request.remote_addr)
        raise ApiError(
            401,
            "invalid_credentials",
            "The username or password is wrong. `cicd-manager reset-password` on the manager's host sets a new one.",
        )
    return reply({"token": issue_token(user, manager.config.auth.jwt_secret)})
