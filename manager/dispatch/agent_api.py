"""What an admin asks of one agent: probes, Git keys and cleaning."""

from typing import Any, Literal

from flask import Response

from manager.auth.guard import admin_blueprint
from manager.errors import Conflict
from manager.projects.git import GitAccess
from manager.projects.links import resolve_git_credential
from manager.projects.store import get_project, load_document
from manager.runners import keys
from manager.runners.store import Runner, get_runner
from manager.runners.synchronous import ask
from manager.targets.ssh import route_to
from manager.targets.store import TARGETS
from manager.web.inputs import body
from manager.web.replies import listing, reply
from manager.web.services import services
from shared.models import Document, Message, Reference, RelativePath
from shared.protocol import CleanWorkspace, Probe, Remote, RotateKey
from shared.validation import Invalid

blueprint = admin_blueprint("agent_commands")


class ProbeRequest(Document):
    kind: Literal["env", "git_probe", "ssh", "ls"] = "env"
    target_id: Reference | None = None
    project_id: Reference | None = None
    git: GitAccess | None = None  # to try settings that are not saved yet
    path: RelativePath = ""


class RotateRequest(Document):
    scope: Literal["agent", "project"] = "agent"
    project_id: Reference | None = None


class CleanRequest(Document):
    project_id: Reference | None = None
    all: bool = False


def _agent(reference: str) -> Runner:
    return services().db.read(get_runner, "agent", reference)


def _project_id(reference: str | None, why: str) -> int:
    if reference is None:
        raise Invalid({"projectId": f"is required {why}"})
    return services().db.read(get_project, reference).id


def _answer(agent: Runner, kind: str, payload: Message) -> dict[str, Any]:
    answer = ask(services(), agent, kind, payload)
    if not answer.pop("ok", False):
        raise Conflict(str(answer.get("reason")), str(answer.get("message")))
    return answer


@blueprint.post("/agents/<reference>/probe")
def probe(reference: str) -> Response:
    agent, wanted = _agent(reference), body(ProbeRequest)
    if wanted.kind == "git_probe":  # a connection test that fails is an answer, not an error
        remote = _remote(wanted)
        return reply(ask(services(), agent, "probe", Probe(kind="git_probe", remote=remote), [remote.credential]))
    if wanted.kind == "ssh":
        hops = services().db.read(lambda db: route_to(db, TARGETS.resolve(db, wanted.target_id or "", "targetId")))
        if not hops:
            raise Invalid({"targetId": "is served by a node; this probe is for an SSH target"})
        return reply(ask(services(), agent, "probe", Probe(kind="ssh", hops=hops), [hop.credential for hop in hops]))
    project_id = _project_id(wanted.project_id, "to list a workspace") if wanted.kind == "ls" else None
    return reply(_answer(agent, "probe", Probe(kind=wanted.kind, project_id=project_id, path=wanted.path)))


def _remote(wanted: ProbeRequest) -> Remote:
    db = services().db
    if wanted.git is None:
        project = db.read(get_project, _project_id(wanted.project_id, "unless `git` is given"))
        return db.read(load_document, project.id, project.revision).git.remote(project.id)
    is_scoped = wanted.git.key_scope == "project"
    remote = wanted.git.remote(_project_id(wanted.project_id, "for a project's key") if is_scoped else None)
    remote.credential = remote.credential and db.read(resolve_git_credential, remote.credential)
    return remote


@blueprint.get("/agents/<reference>/keys")
def list_keys(reference: str) -> Response:
    items = services().db.read(keys.describe_keys, _agent(reference).id)
    return listing(items, len(items))


@blueprint.post("/agents/<reference>/keys/rotate")
def rotate_key(reference: str) -> Response:
    agent, wanted = _agent(reference), body(RotateRequest)
    if wanted.scope == "agent" and wanted.project_id:
        raise Invalid({"scope": "must be `project` when projectId is given"})
    project_id = _project_id(wanted.project_id, "for a project's key") if wanted.scope == "project" else None
    fingerprint = _answer(agent, "rotate_key", RotateKey(project_id=project_id)).get("fingerprint")
    reminder = "Add this public key at the Git host, and delete the old one there."
    return reply(_described_key(agent, "fingerprint", fingerprint) | {"message": reminder})


@blueprint.post("/agents/<reference>/keys/<id:key_id>/revoke")
def revoke_key(reference: str, key_id: int) -> Response:
    agent = _agent(reference)
    services().db.write(keys.revoke_key, agent.id, key_id)
    return reply(_described_key(agent, "id", key_id))


def _described_key(agent: Runner, field: str, value: object) -> dict[str, Any]:
    return next((key for key in services().db.read(keys.describe_keys, agent.id) if key[field] == value), {})


@blueprint.post("/agents/<reference>/workspaces/clean")
def clean_workspaces(reference: str) -> Response:
    agent, wanted = _agent(reference), body(CleanRequest)
    if wanted.all and wanted.project_id:
        raise Invalid({"all": "cannot go with projectId; give one of them"})
    project_id = None if wanted.all else _project_id(wanted.project_id, "unless `all` is true")
    return reply(_answer(agent, "clean_workspace", CleanWorkspace(project_id=project_id)))
