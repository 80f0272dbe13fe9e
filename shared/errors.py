"""The error that every command shows as one message, without a traceback."""

import os

import click


class UserError(click.ClickException):
    """Something a person can mend. The message names the cause and the fix."""


class SetupError(UserError):
    """Starting again cannot help, so the exit code is one that a service unit does not restart."""

    exit_code = os.EX_CONFIG


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
