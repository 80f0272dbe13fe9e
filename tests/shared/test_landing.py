"""land.sh by itself. tests/scenarios/test_deploys.py has it under a real agent and node."""

import io
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from shared.landing.lander import Lander
from shared.pipeline import Landing
from shared.processes import Supervisor
from shared.protocol import Archive, Release
from shared.runner.job import Failure
from tests.support.parts import require

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lander(tmp_path):
    def make(turn, **landing):
        settings = {"path": "", "owner": "o", "owner_label": "live", "variables": {}, "landing": Landing(**landing)}
        release = Release(name=f"r{turn}", turn=turn, **settings)
        made = Lander(tmp_path / "my app's", release, Supervisor(tmp_path / "processes"), print, threading.Event())
        made.open(tmp_path, {})
        return made

    return make


def test_the_shell_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("shared/landing/*.sh"), *ROOT.glob("manager/up/demo/bin/*"), ROOT / ".ci/run"]
    scripts += [path for path in ROOT.glob("scripts/*") if path.is_file()]
    done = subprocess.run(
        [require("shellcheck", "shellcheck"), "-x", *scripts], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout == ""


def test_a_lower_turn_changes_nothing(lander, tmp_path):
    late = lander(1)
    late.activate()
    lander(2).activate()

    for move in (late.prepare, late.activate, late.revert, late.finish, lambda: lander(0)):
        with pytest.raises(Failure) as caught:
            move()
        assert caught.value.reason == "superseded"
    assert os.readlink(tmp_path / "my app's/current") == "releases/r2"


def test_a_dead_holders_lock_is_taken_over(lander, tmp_path):
    staged = lander(1)
    (tmp_path / "my app's/.cicd/lock").symlink_to(f"{os.getpid()} another-boot")
    assert staged.activate() == "It runs r1."


@pytest.mark.parametrize("names", [["../../../../../escaped"], ["{outside}/escaped"], ["link", "link/escaped"]])
def test_a_crafted_archive_writes_nothing_outside_its_release(lander, tmp_path, names):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name.format(outside=tmp_path))
            if name == "link":
                member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
            tar.addfile(member, io.BytesIO())

    try:
        lander(1).unpack(Archive(seq=1, name="a", to="", size=0, sha256=""), tmp_path / "a.tar.gz")
    except Failure as failure:
        print(failure)

    assert all(path.is_relative_to(tmp_path / "my app's/releases/r1") for path in tmp_path.rglob("escaped"))


class Teapot(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204 if self.path == "/ok?a=[1]" else 418)
        self.end_headers()


@pytest.mark.parametrize("client", ["curl", "wget", "bash", None])
def test_health_works_with_whichever_client_the_host_has(lander, tmp_path, monkeypatch, client):
    (tmp_path / "bin").mkdir()
    core = "sh timeout cat cp date grep head ln mkdir mv readlink rm sed sleep tail touch tr"
    for tool in core.split() + [client] * bool(client):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool) or require(tool, tool))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with HTTPServer(("127.0.0.1", 0), Teapot) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        if client:
            assert lander(1, health={"url": f"{url}/ok?a=[1]"}).activate() == "It runs r1."
        with pytest.raises(Failure, match="HTTP 418" if client else "needs curl or wget"):
            lander(2, health={"url": url, "timeoutSeconds": 2}).activate()
        server.shutdown()


def test_going_back_works_when_the_log_cannot_be_written(lander, tmp_path):
    journal = tmp_path / "journal"
    lander(1, start=f"echo started >>{journal}").activate()
    lander(2, start="false")

    with open("/dev/full", "w") as full:
        script = tmp_path / "my app's/.cicd/releases/r2/land.sh"
        done = subprocess.run(["sh", script, "switch", "2", "0"], stdout=full, stderr=subprocess.PIPE, text=True)

    assert done.stderr.startswith("start_failed")
    assert journal.read_text() == "started\n" * 2
    assert os.readlink(tmp_path / "my app's/current") == "releases/r1"
