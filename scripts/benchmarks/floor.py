"""The same work with bare git, sh, tar and ssh."""

import getpass
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks.bench import Bench, Job
from tests.support.sshd import SshHost

FLOOR = "floor"


def checkout(job: Job) -> str:
    fetch = f"git fetch -q --depth 1 {job.repository.url} main"
    return f"[ -d .git ] || git init -q -b main; {fetch}; git checkout -qf FETCH_HEAD"


def landing(path: Path, release: str, unpack: str) -> str:
    """Unpacks into a new release folder, and switches to it in one step."""
    return (
        f"mkdir -p {path}/{release} && cd {path}/{release} && {unpack} && cd .. && "
        f"ln -s {release} next && mv -T next current"
    )


class Shell:
    """Builds, behind the same calls as `Ours`. Each job has a folder and runs one build at a time."""

    def __init__(self, bench: Bench, jobs: Sequence[Job]) -> None:
        self._folders = {job: bench.new_folder() for job in jobs}
        self._queues = {job: bench.cleanup.enter_context(ThreadPoolExecutor(1)) for job in jobs}

    def trigger(self, job: Job) -> Future[bytes]:
        command = ["sh", "-ec", f"{checkout(job)}; {job.script}"]
        return self._queues[job].submit(subprocess.check_output, command, cwd=self._folders[job])

    def wait(self, builds: Sequence[Future[bytes]]) -> None:
        for build in builds:
            build.result()

    check = wait

    def download(self, build: Future[bytes]) -> Iterator[bytes]:
        yield build.result()


def tar_over_ssh(host: SshHost, archive: Path, paths: Sequence[Path], release: str) -> None:
    ssh = ["ssh", "-F", "none", "-i", f"{host.folder}/key", "-p", str(host.port), "-o", "BatchMode=yes"]
    ssh += ["-o", "KexAlgorithms=curve25519-sha256", "-c", "aes128-gcm@openssh.com"]  # what we use
    ssh += ["-o", f"UserKnownHostsFile={known_hosts(host)}", f"{getpass.getuser()}@127.0.0.1"]
    commands = [f"{shlex.join([*ssh, landing(path, release, 'tar -xf -')])} <{archive}" for path in paths]
    processes = [subprocess.Popen(command, shell=True) for command in commands]
    assert [process.wait() for process in processes] == [0] * len(paths)


def known_hosts(host: SshHost) -> Path:
    file = host.folder / "known_hosts"
    file.write_text(f"[127.0.0.1]:{host.port} {(host.folder / 'host_key.pub').read_text()}")
    return file
