"""The files that land.sh needs for one attempt. They travel as a tar, so no value is on a command line."""

import io
import re
import shlex
import tarfile
from collections.abc import Mapping
from importlib.resources import files

from shared.landing.messages import Release

IMAGE_FOLDER = ".cicd-image"
TOOLS = ("sh", "tar", "gzip", "find", "grep", "sed", "mktemp", "mkfifo", "sha256sum", "timeout")
_SCRIPTS = ("land.sh", "hooks.sh", "stage.sh", "switch.sh")
_HOOKS = ("prepare", "migrate", "stop", "start", "after")
_ENGINE = 'engine=$(command -v docker || command -v podman) || { echo "This host has no docker or podman."; exit 1; }\n'
_LOAD_IMAGE = f"""{_ENGINE}
[ ! -d {IMAGE_FOLDER} ] || {{ "$engine" load -i {IMAGE_FOLDER}/image.tar; rm -r {IMAGE_FOLDER}; }}
case $CICD_IMAGE in *@sha256:*) "$engine" pull "$CICD_IMAGE" ;; esac
"""
_DROP_IMAGE = f'{_ENGINE}"$engine" rmi "$CICD_IMAGE"\n'


def attempt_tar(release: Release, secrets: Mapping[str, str]) -> bytes:
    settings = {
        "root": release.path,
        "release": release.name,
        "reuse": release.reuse or "",
        "former_root": release.former_path or "",
        "in_doubt": "yes" * release.in_doubt,
        "owner": release.owner,
        "owner_label": release.owner_label,
        "keep": str(release.landing.keep),
    }
    contents = {name: files("shared.landing").joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS}
    contents["settings"] = _assignments(settings)
    contents |= {f"kit/{name}": text for name, text in _kit(release, secrets).items()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, text in contents.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o600
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def needs_preparing(release: Release) -> bool:
    landing = release.landing
    return bool(landing.shared or landing.env_file or landing.prepare or release.variables.get("CICD_IMAGE"))


def _kit(release: Release, secrets: Mapping[str, str]) -> dict[str, str]:
    """What stays with the release, so that it can be stopped and started as it was."""
    landing, health = release.landing, release.landing.health
    image = release.variables.get("CICD_IMAGE", "")
    settings = {
        "env_file": landing.env_file or "",
        "hook_timeout": str(landing.hook_timeout_seconds),
        "health_url": health.url or "" if health else "",
        "health_timeout": str(health.timeout_seconds) if health else "",
        "image": image,
    }
    hooks = {name: getattr(landing, name) for name in _HOOKS} | {"health": health and health.run}
    hooks |= {"load-image": _LOAD_IMAGE, "drop-image": _DROP_IMAGE} if image else {}
    written = landing.env | dict(secrets) | ({"CICD_IMAGE": image} if image else {})
    return {
        "settings": _assignments(settings),
        "image": f"{image}\n",
        "variables": _assignments(release.variables | dict(secrets), "export "),
        "secrets": "".join(f"{value}\0" for value in secrets.values()),
        "shared": "".join(f"{path}\n" for path in landing.shared),
        "env-file": "".join(f"{name}={_double_quoted(value)}\n" for name, value in written.items()),
        **{f"hooks/{name}": script for name, script in hooks.items() if script},
    }


def _assignments(values: Mapping[str, str], prefix: str = "") -> str:
    return "".join(f"{prefix}{name}={shlex.quote(value)}\n" for name, value in values.items())


def _double_quoted(value: str) -> str:
    """The quoting that both systemd's EnvironmentFile and a shell read back exactly."""
    return '"' + re.sub(r'(["\\`$])', r"\\\1", value) + '"'
