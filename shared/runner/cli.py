"""The commands that `cicd-agent` and `cicd-node` share."""

from collections.abc import Callable
from typing import TypeVar

import click

from shared.commands import Commands, config_option, config_path
from shared.config import load_config, write_config
from shared.errors import UserError
from shared.logsetup import configure_logging
from shared.runner.config import VARIABLES, RunnerConfig, ServerConfig
from shared.runner.daemon import Daemon, Role
from shared.validation import Invalid, validate
from shared.version import VERSION

Config = TypeVar("Config", bound=RunnerConfig)


def runner_commands(kind: str, model: type[Config], make_role: Callable[[Config], Role], summary: str) -> click.Group:
    @click.group(cls=Commands, help=summary)
    @click.version_option(VERSION)
    @config_option
    def main() -> None:
        pass

    @main.command()
    @config_option
    @click.option("--url", required=True, help="The manager's address.")
    @click.option("--token", required=True, envvar="CICD_TOKEN", help="The runner's token, or set CICD_TOKEN.")
    def init(url: str, token: str) -> None:
        """Write a config file."""
        path = config_path()
        if path.exists():
            raise UserError(f"{path} exists already. Edit it, or name another file with -c.")
        try:
            server = validate(ServerConfig, {"url": url, "token": token})
        except Invalid as error:
            raise UserError("; ".join(f"--{line}" for line in error.lines)) from None
        write_config(path, {"server": {"url": server.url, "token": server.token}})
        click.echo(f"Wrote {path}. Start with: cicd-{kind} run -c {path}")

    @main.command()
    @config_option
    def run() -> None:
        """Connect to the manager and take work. A first signal finishes running work; a second cancels it."""
        config = load_config(model, config_path(), VARIABLES)
        configure_logging(config.log, f"cicd-{kind}")
        Daemon(config.server, make_role(config)).run()

    return main
