"""The commands for stored builds and environments."""

import hashlib
from contextlib import suppress
from pathlib import Path

import click
import requests

from manager.client import output, profile
from manager.client.connection import segment
from manager.client.tasks import detach_option, find_task, json_option, watch
from shared.errors import UserError
from shared.units import MEGABYTE, format_bytes

targets_option = click.option("--target", "-t", "targets", multiple=True, help="Only this target; may be repeated.")


@click.command()
@click.argument("task")
@click.argument("environment")
@targets_option
@detach_option
@json_option
def deploy(task: str, environment: str, targets: tuple[str, ...], detach: bool, as_json: bool) -> None:
    """Deploy a stored build. A project's name means its latest successful build."""
    connection = profile.connect()
    path = f"tasks/{find_task(connection, task, 'success', 'build')}/deploy"
    watch(
        connection,
        connection.call("POST", path, {"environment": environment, "targets": targets or None}),
        detach,
        as_json,
    )


@click.command()
@click.argument("project")
@click.argument("environment")
@click.option("--to", "task_id", type=int, help="A task that was live there.  [default: the release before]")
@targets_option
@detach_option
@json_option
def rollback(
    project: str, environment: str, task_id: int | None, targets: tuple[str, ...], detach: bool, as_json: bool
) -> None:
    """Go back to an earlier release."""
    connection = profile.connect()
    path = f"projects/{segment(project)}/environments/{segment(environment)}/rollback"
    watch(connection, connection.call("POST", path, {"taskId": task_id, "targets": targets or None}), detach, as_json)


@click.command()
@click.argument("project")
@click.argument("environment")
@targets_option
@detach_option
@json_option
def restart(project: str, environment: str, targets: tuple[str, ...], detach: bool, as_json: bool) -> None:
    """Stop and start the live release, batch by batch."""
    connection = profile.connect()
    path = f"projects/{segment(project)}/environments/{segment(environment)}/restart"
    watch(connection, connection.call("POST", path, {"targets": targets or None}), detach, as_json)


@click.command()
@click.argument("task")
@click.option("--reject", is_flag=True, help="Cancel it instead.")
@detach_option
@json_option
def approve(task: str, reject: bool, detach: bool, as_json: bool) -> None:
    """Let a waiting deploy go ahead. A project's name means its latest waiting one."""
    connection = profile.connect()
    decided = connection.call(
        "POST", f"tasks/{find_task(connection, task, 'waiting')}/{'reject' if reject else 'approve'}"
    )
    if not reject:
        watch(connection, decided, detach, as_json)
    elif as_json:
        output.print_json(decided)
    else:
        click.echo(f"{output.task_title(decided)}: rejected")


@click.command()
@click.argument("task")
@click.argument("name", required=False)
@click.option("--output", "-o", "path", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.tar.gz]")
@json_option
def artifacts(task: str, name: str | None, path: Path | None, as_json: bool) -> None:
    """List a task's artifacts, or download one. A project's name means its latest successful build."""
    connection = profile.connect()
    listing = f"tasks/{find_task(connection, task, 'success', 'build')}/artifacts"
    if name is None:
        found = connection.call("GET", listing)
        rows = [[item["name"], format_bytes(item["size"]), item["sha256"]] for item in found["items"]]
        return output.print_json(found) if as_json else output.print_table([["NAME", "SIZE", "SHA-256"], *rows])
    with connection.request("GET", f"{listing}/{segment(name)}", stream=True) as response:
        path = path or Path(f"{name}.tar.gz")
        _save(response, path)
    return output.print_json({"path": str(path)}) if as_json else click.echo(f"Saved {path}")


def _save(response: requests.Response, path: Path) -> None:
    """The file gets its name only once it is whole."""
    draft, digest = path.with_name(f"{path.name}.part"), hashlib.sha256()
    try:
        with draft.open("wb") as file, suppress(requests.RequestException):
            for block in response.iter_content(MEGABYTE):
                file.write(block)
                digest.update(block)
        if digest.hexdigest() not in response.headers.get("ETag", ""):
            raise UserError("The download broke off or was damaged. Run the command again.")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


DEPLOY_COMMANDS = [deploy, rollback, restart, approve, artifacts]
