"""The `cicd-manager` command. Each command imports what it needs, so that `run` reaches gunicorn quickly."""

import os
import sys
from pathlib import Path

import click

from manager.config import ADMIN, CONFIG_VARIABLE, DEFAULT_PORT, default_config_path, load_manager_config
from shared.commands import Commands, config_option, config_path
from shared.errors import UserError
from shared.host import PACKAGE_ROOT
from shared.version import VERSION


def _config_path() -> Path:
    return config_path(str(default_config_path()))


@click.group(cls=Commands)
@click.version_option(VERSION)
@config_option
def main() -> None:
    """The manager queues builds and deploys, and keeps their logs and artifacts.

    Name the config file with -c or CICD_CONFIG.
    """


@main.command()
@click.option(
    "--dir", "folder", type=click.Path(file_okay=False, path_type=Path), default="cicd-data", show_default=True
)
@click.option("--port", type=click.IntRange(1, 65_535), help=f"[default: the last run's, or {DEFAULT_PORT}]")
@click.option("--demo", is_flag=True, help="Also build and deploy a sample web service.")
def up(folder: Path, port: int | None, demo: bool) -> None:
    """Run a whole installation in one folder: manager, agent and node. Safe to run again."""
    from manager.up.installation import run_installation

    run_installation(folder.absolute(), port, demo)


@main.command()
@config_option
def init() -> None:
    """Write a config file with generated secrets."""
    from manager import install

    path = _config_path()
    if path.exists():
        raise UserError(f"{path} exists already, and holds secrets that its database needs. Name another file with -c.")
    install.write_new_config(path, DEFAULT_PORT)
    click.echo(f"Wrote {path}. Start with: cicd-manager run -c {path}")


@main.command()
@config_option
def run() -> None:
    """Migrate the database, then serve under gunicorn."""
    os.environ[CONFIG_VARIABLE] = str(_config_path().absolute())
    os.chdir(PACKAGE_ROOT)
    os.execv(
        sys.executable, [sys.executable, "-m", "gunicorn", "-c", "python:manager.gunicorn_conf", "manager.wsgi:app"]
    )


@main.command()
@config_option
def migrate() -> None:
    """Bring the database up to date. `run` does this too."""
    from manager import install

    config = load_manager_config(_config_path())
    with install.open_database(config) as db:
        password = install.prepare(db, config)
    click.echo(f"The database {config.database.url} is up to date.")
    if password:
        click.echo(f"Created the user {ADMIN} with the password {password} (shown only this once).")


@main.command()
@config_option
@click.argument("username", default=ADMIN)
def reset_password(username: str) -> None:
    """Give a user a new password, and end their sign-ins. It is CICD_ADMIN_PASSWORD, or generated."""
    from manager import install
    from manager.auth import passwords
    from manager.auth import store as users

    config = load_manager_config(_config_path())
    chosen = os.environ.get(install.PASSWORD_VARIABLE)
    password = install.check_password(chosen, install.PASSWORD_VARIABLE) if chosen else passwords.generate_password()
    with install.open_database(config) as db:
        if not db.write(users.change_password, username, passwords.hash_password(password)):
            raise UserError(f"There is no user {username!r}. The first start creates {ADMIN}.")
    click.echo(f"The password of {username} is now {'that of ' + install.PASSWORD_VARIABLE if chosen else password}")


@main.command()
@config_option
def change_jwt_secret() -> None:
    """Make the database accept the auth.jwtSecret that is now in the config. Everyone must sign in again."""
    from manager import install

    config = load_manager_config(_config_path())
    with install.open_database(config) as db:
        db.write(install.adopt_jwt_secret, config.auth)
    click.echo("The database now expects the new auth.jwtSecret. Give it to every instance and restart them.")
