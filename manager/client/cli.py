"""The `cicd` command."""

import sys
from typing import IO, Any

import click
import requests

from manager.client import output, profile
from manager.client.apply import apply_project
from manager.client.connection import Connection, segment
from manager.client.deploys import DEPLOY_COMMANDS
from manager.client.follow import follow
from manager.client.tasks import detach_option, find_task, json_option, watch
from shared.commands import Commands
from shared.errors import UserError
from shared.version import VERSION


@click.group(cls=Commands, commands=DEPLOY_COMMANDS)
@click.version_option(VERSION)
def main() -> None:
    """Build and deploy from the command line.

    Sign in with `login`, or set CICD_URL and CICD_API_TOKEN. TASK is a task's id, or a project's
    name for its latest task.
    """


@main.command()
@click.option("--url", help=f"The manager's address.  [default: the last one, or {profile.DEFAULT_URL}]")
@click.option("--username", "-u", default="admin", show_default=True)
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
@json_option
def login(url: str | None, username: str, password_stdin: bool, as_json: bool) -> None:
    """Sign in, and remember the token. With --json, print it too."""
    connection = Connection(url or profile.manager_url(), None)
    if password_stdin or not sys.stdin.isatty():
        password = sys.stdin.readline().rstrip("\r\n")
    else:
        password = click.prompt(f"Password of {username}", hide_input=True, err=True)
    token = connection.call("POST", "auth/login", {"username": username, "password": password})["token"]
    profile.save_profile(connection.url, token)
    if as_json:
        output.print_json({"url": connection.url, "token": token})
    else:
        click.echo(f"Signed in to {connection.url} as {username}.")


@main.command()
@click.option("--file", "-f", type=click.File("rb"), required=True, help="YAML or JSON; - is standard input.")
@json_option
def apply(file: IO[bytes], as_json: bool) -> None:
    """Create or update the projects in a file."""
    from shared import yamlfile  # only this command pays for importing YAML

    documents = yamlfile.parse_documents(file.read(yamlfile.MAX_BYTES + 1), file.name)
    if not documents:
        raise UserError(f"{file.name} is empty. A project needs `name`, `git.url` and `steps`.")
    connection = profile.connect()
    for position, document in enumerate(documents, 1):
        origin = file.name if len(documents) == 1 else f"Document {position} of {file.name}"
        change, project = apply_project(connection, document, origin)
        if as_json:
            output.print_json({"change": change, "project": project})
        else:
            click.echo(f"{project['name']}: {change}")


def _parse_parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} must be written NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


@main.command()
@click.argument("project")
@click.option("--ref", help="A branch, a tag or a full ref.  [default: the project's branch]")
@click.option("--commit", help="A commit in the ref's history.  [default: its tip]")
@click.option("--environment", "--env", "-e", help="Also deploy to this environment.")
@click.option(
    "--parameter", "--param", "-p", "parameters", multiple=True, metavar="NAME=VALUE", callback=_parse_parameters
)
@click.option("--priority", type=int, help="Higher goes first.  [default: 0]")
@click.option("--trust-by-ref", "trustByRef", is_flag=True, help="Give it secrets only if the ref is in git.trusted.")
@detach_option
@json_option
def run(project: str, detach: bool, as_json: bool, **request: Any) -> None:
    """Build a project and follow its log. Exits 0 on success, 1 on failure, 3 if canceled."""
    connection = profile.connect()
    watch(connection, connection.call("POST", f"projects/{segment(project)}/tasks", request), detach, as_json)


@main.command()
@click.argument("task")
@detach_option
@json_option
def retry(task: str, detach: bool, as_json: bool) -> None:
    """Do a finished task again, and follow its log."""
    connection = profile.connect()
    watch(connection, connection.call("POST", f"tasks/{find_task(connection, task)}/retry"), detach, as_json)


@main.command()
@click.argument("task")
@click.option("--follow", "-f", "following", is_flag=True, help="Go on until the task ends.")
@json_option
def logs(task: str, following: bool, as_json: bool) -> None:
    """Print a task's log. With --json, one object a line."""
    connection = profile.connect()
    task_id = find_task(connection, task)
    if following:
        follow(connection, task_id, output.print_json_lines if as_json else output.print_lines, output.notice)
    elif as_json:
        after = 0
        while lines := connection.call("GET", f"tasks/{task_id}/logs", after=after, limit=10_000)["items"]:
            output.print_json_lines(lines)
            after = lines[-1]["seq"]
    else:
        with connection.request("GET", f"tasks/{task_id}/log", stream=True) as response:
            try:
                for text in response.iter_content(None, decode_unicode=True):
                    output.print_text(text)
            except requests.RequestException:
                raise UserError("The connection broke, so the log above is not whole. Run the command again.") from None


@main.command()
@click.argument("task")
@json_option
def cancel(task: str, as_json: bool) -> None:
    """Cancel a task."""
    connection = profile.connect()
    canceled = connection.call("POST", f"tasks/{find_task(connection, task)}/cancel")
    if as_json:
        output.print_json(canceled)
    else:
        click.echo(f"{output.task_title(canceled)}: {'canceled' if canceled['status'] == 'canceled' else 'stopping'}")


@main.command()
@click.argument("project", required=False)
@click.option("--limit", "-n", type=int, default=20, show_default=True)
@json_option
def status(project: str | None, limit: int, as_json: bool) -> None:
    """List the latest tasks. For one project, also what each of its targets runs."""
    connection = profile.connect()
    tasks = connection.call("GET", "tasks", projectId=project, limit=limit)
    environments = connection.call("GET", f"projects/{segment(project)}/environments")["items"] if project else []
    if as_json:
        output.print_json(tasks | {"environments": environments} if project else tasks)
        return
    output.print_tasks(tasks["items"])
    if environments:
        click.echo()
        output.print_environments(environments)
