"""Signing in, and changing one's own password."""

import logging
from typing import Annotated

from flask import request
from pydantic import Field
from typing_extensions import TypedDict

from manager.auth import audit, lockout, passwords, store
from manager.auth.access import Access
from manager.auth.guard import current_user
from manager.auth.store import User
from manager.auth.tokens import Caller, issue_token
from manager.db.session import Transaction
from manager.errors import ApiError
from manager.people.users import Password, UserView, describe_user
from manager.routes.changes import change
from manager.routes.declare import Routes
from manager.web.services import services
from shared.models import Document, Label
from shared.validation import Invalid

log = logging.getLogger(__name__)
routes = Routes("auth", "/api/auth")

Attempt = Annotated[str, Field(max_length=passwords.MAX_CHARACTERS, repr=False)]


class Login(Document):
    username: Label
    password: Attempt


class PasswordChange(Document):
    current_password: Attempt
    password: Password = Field(repr=False)


class Token(TypedDict):
    token: str


@routes.post("/login", Access.ANYONE)
def login(body: Login) -> Token:
    """Sign in. Repeated failures lock the username for a while."""
    if user := _check_password(body.username, body.password, "login"):
        return {"token": issue_token(user, services().config.auth.jwt_secret)}
    raise ApiError(
        401,
        "invalid_credentials",
        "The username or password is wrong. An admin, or `cicd-manager reset-password`, can set a new one.",
    )


@routes.get("/me", Access.SIGNED_IN)
def get_own_user() -> UserView:
    """Who the caller is."""
    return services().db.read(describe_user, current_user())


@routes.post("/password", Access.SIGNED_IN)
def change_own_password(body: PasswordChange) -> Token:
    """Change your password. That ends all your sign-ins, and gives a new one."""
    username = current_user().username
    if not _check_password(username, body.current_password, None):
        raise Invalid({"currentPassword": "is wrong"})
    change(store.change_password, username, passwords.hash_password(body.password))
    manager = services()
    return {"token": issue_token(manager.db.read(store.get_user, current_user().id), manager.config.auth.jwt_secret)}


def _check_password(username: str, password: str, action: str | None) -> User | None:
    db, ip = services().db, request.remote_addr
    locked = ApiError(
        429,
        "account_locked",
        f"After {lockout.MAX_FAILURES} failed sign-ins, this username is locked for {lockout.LOCK_MINUTES} minutes. "
        "An admin can unlock it, and so does `cicd-manager reset-password`.",
    )
    if db.read(lockout.is_locked, username):
        raise locked
    user = db.read(store.find_user_by_name, username)
    matches = passwords.password_matches(password, user.password_hash if user else None)
    succeeded = bool(matches and user and user.enabled)

    def count(tx: Transaction) -> None:
        if not lockout.count_attempt(tx, username, succeeded):
            raise locked
        if user and (recorded := action if succeeded else "login_failed"):
            audit.record(tx, Caller(user), ip, recorded, f"users/{user.id}", {})

    db.write(count)
    if not succeeded:
        log.warning("A sign-in from %s failed.", ip)
    return user if succeeded else None
