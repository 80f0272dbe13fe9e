from flask import Response

from manager.auth.guard import admin_blueprint
from manager.targets import admin, store
from manager.web.inputs import Page, body, json_body, query
from manager.web.replies import listing, no_content, reply
from manager.web.services import services
from shared.validation import validate

blueprint = admin_blueprint("targets")


@blueprint.get("/targets")
def list_targets() -> Response:
    db, page = services().db, query(Page)
    targets = db.read(store.list_targets, page.limit, page.offset)
    return listing([admin.describe_target(target) for target in targets], db.read(store.count_targets))


@blueprint.post("/targets")
def create_target() -> Response:
    target = services().db.write(admin.save_target, None, body(admin.TargetDocument))
    return reply(admin.describe_target(target), 201)


@blueprint.get("/targets/<reference>")
def get_target(reference: str) -> Response:
    return reply(admin.describe_target(services().db.read(store.get_target, reference)))


@blueprint.put("/targets/<reference>")
def change_target(reference: str) -> Response:
    db = services().db
    merged = admin.describe_target(db.read(store.get_target, reference)) | json_body()
    document = validate(admin.TargetDocument, {key: merged[key] for key in merged if key not in admin.READ_ONLY})
    return reply(admin.describe_target(db.write(admin.save_target, reference, document)))


@blueprint.delete("/targets/<reference>")
def delete_target(reference: str) -> Response:
    services().db.write(admin.delete_target, reference)
    return no_content()
