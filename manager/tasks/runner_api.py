"""What runners send and fetch for a task: reports and archives."""

import re

from flask import Blueprint, Response, request

from manager.errors import NotFound
from manager.runners.identity import runner_call
from manager.tasks import artifacts
from manager.tasks.ownership import working_task
from manager.tasks.reports import take_reports
from manager.web.inputs import body_blocks
from manager.web.replies import download, no_content, reply
from manager.web.services import services
from shared.protocol import SHA256_HEADER, Cancellations, FromRunner, Reports, Upload
from shared.units import MEGABYTE
from shared.validation import Invalid

blueprint = Blueprint("runner_tasks", __name__, url_prefix="/api/agent/tasks/<id:task_id>")


@blueprint.post("/reports")
def post_reports(task_id: int) -> Response:
    runner, batch = runner_call(Reports)
    should_stop = services().db.write(take_reports, runner, task_id, batch)
    return reply(Cancellations(canceled=[task_id] if should_stop else []))


@blueprint.put("/archives/<id:seq>")
def upload_archive(task_id: int, seq: int) -> Response:
    manager = services()
    runner, upload = runner_call(Upload)
    task = manager.db.read(working_task, runner, task_id, "run_task")
    sha256 = request.headers.get(SHA256_HEADER, "")
    if not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise Invalid({SHA256_HEADER: "must be the body's SHA-256, as 64 lower-case hex digits"})
    limit = manager.config.storage.max_artifact_megabytes * MEGABYTE
    artifacts.receive(
        manager, task, seq, upload, sha256, body_blocks(limit, "Pack less, or raise storage.maxArtifactMegabytes.")
    )
    return no_content()


@blueprint.get("/archives/<id:seq>")
def download_archive(task_id: int, seq: int) -> Response:
    manager = services()
    runner, _ = runner_call(FromRunner)
    task = manager.db.read(working_task, runner, task_id, "run_deploy" if runner.kind == "node" else "run_task")
    for archive in manager.db.read(artifacts.archives_of, task.build_id or task.id):
        if archive.seq == seq:
            return download(
                artifacts.open_archive(manager, archive), archive.size, archive.sha256, f"download-{seq}.tar.gz"
            )
    raise NotFound(f"Task {task_id} has no archive {seq}. A relayed one is kept for agent.relayRetentionMinutes.")
