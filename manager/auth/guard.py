"""Who may call the API for people."""

from flask import Blueprint, g, request

from manager.auth.store import User
from manager.auth.tokens import user_of
from manager.errors import Forbidden
from manager.web.services import services


def admin_blueprint(name: str) -> Blueprint:
    """Every route of it is guarded, so that a new one cannot forget to be."""
    blueprint = Blueprint(name, __name__, url_prefix="/api")
    blueprint.before_request(_require_admin)
    return blueprint


def _require_admin() -> None:
    manager = services()
    g.user = user_of(manager.db, request.headers.get("Authorization", ""), manager.config.auth.jwt_secret)
    if not g.user.admin:
        raise Forbidden("forbidden", "Only an admin may do this.")


def current_user() -> User:
    user: User = g.user
    return user
