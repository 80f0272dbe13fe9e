"""land.sh by itself. tests/scenarios/test_deploys.py has it under a real agent and node."""

import hashlib
import io
import os
import shutil
import stat
import subprocess
import tarfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from shared.landing.lander import Lander
from shared.landing.local import LocalShell
from shared.landing.messages import Archive, Release, RunDeploy
from shared.pipeline import Landing
from shared.runner.job import Failure
from shared.runner.tasklog import TaskLog
from shared.runner.transfer import TransferProgress, read_blocks
from tests.support.parts import require

ROOT = Path(__file__).parents[2]


class Attempt:
    def __init__(self, folder, turn, archive=None, remote=False, sha256=None, **landing):
        fixed = {"path": "my app's", "owner": "o", "owner_label": "live", "variables": {}}
        self._release = Release(name=f"r{turn}", turn=turn, attempt=turn, landing=Landing(**landing), **fixed)
        self._shell = LocalShell(folder)
        self._shell.is_remote = remote  # the script then gets what it would get over SSH
        self._archives = []
        if archive:
            sha256 = sha256 or hashlib.sha256(archive.read_bytes()).hexdigest()
            self._archives = [Archive(seq=1, name="a", to="", size=archive.stat().st_size, sha256=sha256)]
        self.staged = self._lander("deploy").stage(
            lambda _, offset: read_blocks(archive, offset), lambda _: TransferProgress("", 1, print)
        )

    def _lander(self, phase):
        limits = {"task_id": 1, "max_log_bytes": 1, "keep_alive_seconds": 1, "target": "t"}
        order = RunDeploy(phase=phase, release=self._release, archives=self._archives, **limits)
        return Lander(self._shell, order, TaskLog(print, lambda: 0, "t", 2**20), threading.Event())

    def perform(self, phase):
        return self._lander(phase).perform()


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return partial(Attempt, tmp_path)


def test_the_shell_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("shared/landing/*.sh"), *ROOT.glob("manager/up/demo/bin/*"), ROOT / ".ci/run"]
    scripts += [path for path in ROOT.glob("scripts/*") if path.is_file()]
    done = subprocess.run(
        [require("shellcheck", "shellcheck"), "-x", *scripts], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout == ""


def test_a_lower_turn_changes_nothing(attempt, tmp_path):
    late = attempt(1)
    late.perform("start")
    attempt(2).perform("start")

    assert attempt(0).staged.reason == "superseded"
    with pytest.raises(Failure, match="later deploy"):
        late.perform("start")
    assert "later deploy" in late.perform("revert").message
    assert os.readlink(tmp_path / "my app's/current") == "releases/r2"


def test_a_switch_that_arrives_after_its_revert_does_nothing(attempt, tmp_path):
    staged = attempt(1)
    assert staged.perform("revert").message == "It was not touched."
    assert staged.perform("start").reason == "canceled"
    assert not os.path.lexists(tmp_path / "my app's/current")


def test_a_dead_holders_lock_is_taken_over(attempt, tmp_path):
    staged = attempt(1)
    (tmp_path / "my app's/.cicd/lock").symlink_to(f"{os.getpid()} another-boot")
    assert staged.perform("start").live == "r1"


def crafted(tmp_path, *names):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name.format(outside=tmp_path))
            if name == "link":
                member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
            tar.addfile(member, io.BytesIO())
    return tmp_path / "a.tar.gz"


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("names", [["../../../../../../escaped"], ["{outside}/escaped"], ["link", "link/escaped"]])
def test_an_archive_that_points_outside_its_release_is_refused(attempt, tmp_path, names, remote):
    attempt(1).perform("start")

    second = attempt(2, crafted(tmp_path, *names), remote)
    second.perform("finish")

    assert (second.staged.ok, second.staged.live) == (False, "r1")
    assert "outside its release" in second.staged.message or "link/escaped" in second.staged.message
    assert list(tmp_path.rglob("escaped")) == []


def test_the_target_checks_the_hash_of_what_it_was_sent(attempt, tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(1 << 20))
    with tarfile.open(archive := tmp_path / "shrunk.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "zeros", "zeros")
    assert attempt(1, archive, remote=True, sha256="0" * 64).staged.reason == "checksum_mismatch"
    assert os.listdir(tmp_path / "my app's/releases/r1") == []


def test_a_release_inherits_the_group_that_was_set_on_the_releases_folder(attempt, tmp_path):
    (releases := tmp_path / "my app's/releases").mkdir(parents=True)
    releases.chmod(0o2750)
    assert attempt(1, crafted(tmp_path, "file")).staged.ok
    assert os.listdir(releases / "r1") == ["file"]
    assert (releases / "r1").stat().st_mode & stat.S_ISGID


class Teapot(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204 if self.path == "/ok?a=[1]" else 418)
        self.end_headers()


@pytest.mark.parametrize("client", ["curl", "wget", "bash", None])
def test_health_works_with_whichever_client_the_host_has(attempt, tmp_path, monkeypatch, client):
    (tmp_path / "bin").mkdir()
    core = "sh timeout cat cp date grep head ln mkdir mktemp mv readlink rm sed sleep tail tar touch tr"
    for tool in core.split() + [client] * bool(client):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool) or require(tool, tool))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with HTTPServer(("127.0.0.1", 0), Teapot) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        healthy = attempt(1, health={"url": f"{url}/ok?a=[1]"})
        if client:
            assert healthy.perform("start").ok
            assert "HTTP 418" in attempt(2, health={"url": url, "timeoutSeconds": 2}).perform("start").message
        else:
            assert "needs curl or wget" in healthy.staged.message
        server.shutdown()


def test_going_back_works_when_the_log_cannot_be_written(attempt, tmp_path):
    journal = tmp_path / "journal"
    attempt(1, start=f"echo started >>{journal}").perform("start")
    attempt(2, start="false")

    with open("/dev/full", "w") as full:
        script = tmp_path / "my app's/.cicd/attempts/2/land.sh"
        done = subprocess.run(
            ["sh", script, "switch", "2", "0"], cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True
        )

    assert done.stderr.startswith("start_failed")
    assert journal.read_text() == "started\n" * 2
    assert os.readlink(tmp_path / "my app's/current") == "releases/r1"
