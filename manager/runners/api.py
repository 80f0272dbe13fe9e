"""/api/agents and /api/nodes."""

from typing import Any

from flask import Blueprint, Response

from manager.auth.guard import admin_blueprint
from manager.runners import admin, store
from manager.web.inputs import Page, body, query
from manager.web.replies import listing, no_content, reply
from manager.web.services import services
from shared.protocol import RunnerKind


def _describe(runners: list[store.Runner]) -> list[dict[str, Any]]:
    manager = services()
    return manager.db.read(admin.describe_runners, runners, manager.config.agent.heartbeat_timeout_seconds)


def runner_routes(kind: RunnerKind) -> Blueprint:
    blueprint = admin_blueprint(f"{kind}s")

    def describe_one(reference: str | int) -> dict[str, Any]:
        return _describe([services().db.read(store.get_runner, kind, reference)])[0]

    @blueprint.get(f"/{kind}s")
    def list_runners() -> Response:
        db, page = services().db, query(Page)
        runners = db.read(store.list_runners, kind, page.limit, page.offset)
        return listing(_describe(runners), db.read(store.count_runners, kind))

    @blueprint.post(f"/{kind}s")
    def create_runner() -> Response:
        runner_id, token = services().db.write(admin.create_runner, kind, body(admin.NewRunner))
        return reply(describe_one(runner_id) | {"token": token}, 201)

    @blueprint.get(f"/{kind}s/<reference>")
    def get_runner(reference: str) -> Response:
        return reply(describe_one(reference))

    @blueprint.put(f"/{kind}s/<reference>")
    def change_runner(reference: str) -> Response:
        changes = body(admin.RunnerChanges, admin.READ_ONLY)
        return reply(describe_one(services().db.write(admin.change_runner, kind, reference, changes)))

    @blueprint.post(f"/{kind}s/<reference>/token")
    def reset_token(reference: str) -> Response:
        return reply({"token": services().db.write(admin.reset_token, kind, reference)})

    @blueprint.delete(f"/{kind}s/<reference>")
    def delete_runner(reference: str) -> Response:
        services().db.write(admin.delete_runner, kind, reference)
        return no_content()

    return blueprint
