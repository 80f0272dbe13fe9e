"""What the four command-line programs have in common."""

from pathlib import Path
from typing import Any

import click

from shared.errors import UserError, describe_os_error


class Commands(click.Group):
    """A command group that reports a full disk or a missing permission without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits quietly, which suits `| head`
        except OSError as error:
            raise UserError(describe_os_error(error)) from None


def _remember_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.meta["config"] = path


# Accepted before and after the command's name.
config_option = click.option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_remember_config,
    expose_value=False,
    help="The config file.  [default: config.yaml]",
)


def config_path(default: str | None = None) -> Path:
    return Path(click.get_current_context().meta.get("config") or default or "config.yaml")
