"""pyinfra at its quickest: a ready tar, two operations, and no facts gathered."""

import getpass
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from scripts.benchmarks.bench import PEERS
from scripts.benchmarks.floor import known_hosts, landing
from tests.support.sshd import SshHost

_DEPLOY = """
from pyinfra import host
from pyinfra.operations import files, server

files.put(src=host.data.archive, dest=host.data.upload, force=True, create_remote_dir=False)
server.shell(commands=[host.data.landing])
"""


def deploy(host: SshHost, archive: Path, paths: Sequence[Path], release: str) -> None:
    way = {
        "ssh_hostname": "127.0.0.1",
        "ssh_port": host.port,
        "ssh_user": getpass.getuser(),
        "ssh_key": f"{host.folder}/key",
        "ssh_known_hosts_file": str(known_hosts(host)),
        "ssh_config_file": os.devnull,
        "ssh_allow_agent": False,
        "ssh_look_for_keys": False,
    }
    targets = []
    for path in paths:
        upload = f"{path}.upload"
        script = landing(path, release, f"tar -xf {upload} && rm {upload}")
        targets.append((path.name, way | {"archive": str(archive), "upload": upload, "landing": script}))
    (archive.parent / "inventory.py").write_text(f"targets = {targets!r}")
    (archive.parent / "deploy.py").write_text(_DEPLOY)
    command = [PEERS / "pyinfra", "--yes", "inventory.py", "deploy.py"]
    done = subprocess.run(command, cwd=archive.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
