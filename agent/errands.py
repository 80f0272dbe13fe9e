"""The synchronous commands: probes, key rotation and cleaning."""

from contextlib import closing
from typing import Any

from agent.deploy.ssh import SshShell
from agent.equipment import Equipment
from agent.git.command import Git
from agent.git.keys import report_key
from agent.probes import probe_tools
from shared.landing.kit import TOOLS
from shared.protocol import CleanWorkspace, Probe, RotateKey
from shared.runner.job import Context, Failure

_GIT_PROBE_SECONDS = 40
_MAX_REFS = 2000  # of each kind, which keeps the answer within one request


def probe(equipment: Equipment, command: Probe, context: Context) -> dict[str, Any]:
    if command.kind == "ls" and command.project_id:
        return equipment.workspaces.list_folder(command.project_id, command.path)
    if command.kind == "git_probe" and command.remote:
        git = equipment.git(context, command.remote, command.vault, _GIT_PROBE_SECONDS)
        return _probe_git(git, command.remote.url, command.ref)
    if command.kind == "ssh":
        return _probe_ssh(command, context)
    return probe_tools(context, equipment.settings)


def _probe_git(git: Git, url: str, wanted: str | None) -> dict[str, Any]:
    head = {}
    if wanted == "HEAD":
        wanted = git.list_remote(url, "--symref", "HEAD").get("HEAD", "").removeprefix("ref: ") or wanted
        head = {"head": wanted.encode(errors="replace").decode()}
    refs = git.list_remote(url, "--heads", "--tags", *([wanted, f"{wanted}^{{}}"] if wanted else []))
    return {"branches": _refs_under("refs/heads/", refs), "tags": _refs_under("refs/tags/", refs), **head}


def _probe_ssh(command: Probe, context: Context) -> dict[str, Any]:
    shell, output = SshShell(context), bytearray()
    script = 'uname -sm; for tool; do command -v "$tool" >/dev/null || echo "$tool" >&2; done'
    with closing(shell):
        shell.connect(command.hops, command.vault)
        errors = shell.run(["sh", "-c", script, "sh", *TOOLS], (), output.extend, lambda: None).split()
    if missing := [tool for tool in TOOLS if tool in errors]:
        raise Failure("tool_missing", f"The target has no {', '.join(missing)}. Install that there.")
    return {
        "message": f"Connected to {output[-200:].decode(errors='replace').strip()}, which has all that landing needs."
    }


def _refs_under(prefix: str, refs: dict[str, str]) -> list[dict[str, str]]:
    names = sorted(ref for ref in refs if ref.startswith(prefix) and not ref.endswith("^{}"))
    return [
        # An annotated tag is listed a second time, with the commit that it points to.
        {
            "name": name.removeprefix(prefix).encode(errors="replace").decode(),
            "commit": refs.get(f"{name}^{{}}", refs[name]),
        }
        for name in names[:_MAX_REFS]
    ]


def rotate_key(equipment: Equipment, command: RotateKey, context: Context) -> dict[str, Any]:
    key = equipment.keys.create(command.project_id)
    report_key(context, key)
    return {"fingerprint": key.fingerprint}


def clean_workspace(equipment: Equipment, command: CleanWorkspace, _: Context) -> dict[str, Any]:
    return equipment.workspaces.clean(command.project_id)
