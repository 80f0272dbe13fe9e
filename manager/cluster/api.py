"""What a load balancer, or a person with only the address, may ask."""

from flask import Blueprint, Response

from manager.errors import Unavailable
from manager.web.replies import reply
from manager.web.services import services
from shared.version import VERSION

blueprint = Blueprint("cluster", __name__)


@blueprint.get("/")
def front_door() -> Response:
    text = f"cicd manager {VERSION}\nSign in with `cicd login --url <this address>`. The API is under /api/.\n"
    return Response(text, mimetype="text/plain")


@blueprint.get("/api/health")
def health() -> Response:
    return reply({"status": "ok"})


@blueprint.get("/api/ready")
def ready() -> Response:
    manager = services()
    if manager.stopping:
        raise Unavailable("stopping", "This instance is stopping.")
    manager.db.read(lambda db: db.value("SELECT id FROM installation"))
    return reply({"status": "ready"})
