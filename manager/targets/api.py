from flask import Response

from manager.auth.guard import admin_blueprint
from manager.targets import admin
from manager.targets.ssh import accept_offered_key
from manager.targets.store import TARGETS
from manager.web.catalog import add_catalog_routes
from manager.web.inputs import body
from manager.web.replies import reply
from manager.web.services import services
from shared.models import Document, Label

blueprint = admin_blueprint("targets")
add_catalog_routes(blueprint, TARGETS, admin.TargetDocument, admin.save_target, admin.describe_target, admin.READ_ONLY)


class Acceptance(Document):
    fingerprint: Label | None = None  # the one that the admin has checked


@blueprint.post("/targets/<reference>/host-key/accept")
def accept_host_key(reference: str) -> Response:
    db = services().db
    return reply(db.read(admin.describe_target, db.write(accept_offered_key, reference, body(Acceptance).fingerprint)))
