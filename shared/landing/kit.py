"""The files that land.sh needs for one release. They travel as files, so no value is on a command line."""

import re
import shlex
from collections.abc import Mapping
from importlib.resources import files

from shared.protocol import Release

_HOOKS = ("prepare", "migrate", "stop", "start", "after")


def kit_folder(root: str, release: Release) -> str:
    return f"{root}/.cicd/releases/{release.name}"


def kit_files(root: str, release: Release, secrets: Mapping[str, str]) -> dict[str, str]:
    landing = release.landing
    health = landing.health
    settings = {
        "root": root,
        "release": release.name,
        "owner": release.owner,
        "owner_label": release.owner_label,
        "keep": str(landing.keep),
        "env_file": landing.env_file or "",
        "hook_timeout": str(landing.hook_timeout_seconds),
        "health_url": health.url or "" if health else "",
        "health_timeout": str(health.timeout_seconds) if health else "",
    }
    hooks = {name: getattr(landing, name) for name in _HOOKS} | {"health": health and health.run}
    return {
        "land.sh": files("shared.landing").joinpath("land.sh").read_text(encoding="utf-8"),
        "settings": _assignments(settings),
        "variables": _assignments(
            release.variables | dict(secrets) | {"CICD_RELEASE_DIR": f"{root}/releases/{release.name}"}, "export "
        ),
        "shared": "".join(f"{path}\n" for path in landing.shared),
        "env-file": "".join(
            f"{name}={_double_quoted(value)}\n" for name, value in (landing.env | dict(secrets)).items()
        ),
        **{f"hooks/{name}": script for name, script in hooks.items() if script},
    }


def _assignments(values: Mapping[str, str], prefix: str = "") -> str:
    return "".join(f"{prefix}{name}={shlex.quote(value)}\n" for name, value in values.items())


def _double_quoted(value: str) -> str:
    """The quoting that both systemd's EnvironmentFile and a shell read back exactly."""
    return '"' + re.sub(r'(["\\`$])', r"\\\1", value) + '"'
