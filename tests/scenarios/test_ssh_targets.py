"""What is particular to targets that are reached over SSH."""

import os
import secrets
import subprocess
from contextlib import closing

import pytest

from tests.support.parts import do_without, free_port
from tests.support.proxy import FaultyProxy
from tests.support.service import Service


@pytest.fixture
def site(shared_site):
    return shared_site


def probe(site, target):
    return site.call("POST", f"agents/{site.agent.id}/probe", {"kind": "ssh", "targetId": target})


def host_fingerprint(host):
    return subprocess.check_output(["ssh-keygen", "-lf", host.folder / "host_key"], text=True).split()[1]


def test_a_changed_host_key_stops_the_deploy_until_an_admin_accepts_it(site):
    host = site.add_ssh_host()
    target = site.add_target(host)
    service = Service(site, [target])
    service.deploy("v1")
    assert site.call("GET", f"targets/{target}")["hostKeyFingerprint"] == host_fingerprint(host)

    host.stop()
    host.start()

    assert host_fingerprint(host) in service.deploy("v2", "failed", "host_key_changed")["message"]
    assert (service.serving(), service.recorded()) == (["v1"], [1])
    assert site.request("POST", f"targets/{target}/host-key/accept", {"fingerprint": "SHA256:other"}).status_code == 409
    site.call("POST", f"targets/{target}/host-key/accept", {"fingerprint": host_fingerprint(host)})
    service.deploy("v3")


def test_the_probe_says_what_is_wrong(site):
    host, other = site.add_ssh_host(), site.add_ssh_host()
    pinned = (other.folder / "host_key.pub").read_text()
    targets = {
        None: site.add_target(host),
        "ssh_auth_failed": site.add_target(host, credential=other.credential),
        "ssh_unreachable": site.add_target(host, port=free_port()),
        "host_key_changed": site.add_target(host, hostKey=pinned),
    }
    assert [probe(site, target).get("reason") for target in targets.values()] == list(targets)


def test_a_target_behind_a_jump_host(site):
    bastion, inner = site.add_ssh_host(), site.add_ssh_host()
    jump = site.add_target(bastion)
    target = site.add_target(inner, jump=jump)
    service = Service(site, [target])

    service.deploy("v1")

    assert service.serving() == ["v1"]
    assert [site.call("GET", f"targets/{name}")["hostKeyFingerprint"] for name in (jump, target)] == [
        host_fingerprint(bastion),
        host_fingerprint(inner),
    ]
    assert "circle" in site.request("PUT", f"targets/{jump}", {"jump": target}).text
    assert [
        site.request("DELETE", path).status_code for path in (f"targets/{jump}", f"credentials/{bastion.credential}")
    ] == [409, 409]


def test_a_password(site):
    if os.getuid():
        do_without("only root can run an sshd that checks passwords")
    password = secrets.token_hex(16)
    hashed = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=password, text=True).strip()
    shadow = site.folder / site.unique("shadow")
    shadow.write_text(f"root:{hashed}:20000:0:99999:7:::\n")
    # Only this sshd sees that password, in a mount namespace of its own.
    launcher = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/shadow && exec "$@"', shadow]
    host = site.add_ssh_host(launcher, PasswordAuthentication="yes", PermitRootLogin="yes")

    assert probe(site, site.add_target(host, credential=site.add_credential(password, "password")))["ok"]


def test_changing_a_targets_mode_or_address_clears_what_no_longer_holds(site):
    target = site.add_target(site.add_ssh_host())
    probe(site, target)
    assert site.call("PUT", f"targets/{target}", site.call("GET", f"targets/{target}"))["hostKey"]
    assert site.call("PUT", f"targets/{target}", {"port": 2222})["hostKey"] is None
    changed = site.call("PUT", f"targets/{target}", {"mode": "node", "nodeId": site.node.id})
    assert [changed[key] for key in ("host", "port", "user", "credential")] == [None] * 4
    assert (
        "nodeId"
        in site.request("POST", "targets", {"name": "t", "mode": "node", "nodeId": site.agent.id}).json()["error"][
            "fields"
        ]
    )
    assert set(site.request("POST", "targets", {"name": "t"}).json()["error"]["fields"]) == {
        "host",
        "user",
        "credential",
    }


@pytest.mark.parametrize("content", ["head -c 3000000 /dev/urandom", "seq 1000000"], ids=["as plain tar", "compressed"])
def test_a_stored_build_that_is_streamed_to_its_target_resumes_and_is_verified(reused_site, content):
    site = reused_site
    with closing(FaultyProxy(site.port)) as proxy:
        site.add_runner("agent", url=proxy.url)
        path = site.folder / site.unique("srv")
        live = {"name": "live", "targets": [site.add_target(site.add_ssh_host())], "path": str(path)}
        build = site.build(
            site.add_project(f"{content} >a", artifacts=[{"name": "a", "path": "a"}], environments=[live])
        )

        def deploy(fault, *outcome):
            proxy.plan(fault, "GET /api/agent/tasks", containing=b"\x1f\x8b\x08")
            site.wait(site.call("POST", f"tasks/{build['id']}/deploy", {"environment": "live"}), *outcome)
            assert not proxy.planned

        deploy("corrupt reply", "failed", "checksum_mismatch")
        assert not (path / "current").exists()
        deploy("truncate reply")
        assert (path / "current/a").read_bytes() == (site.unpack_artifact(build, "a") / "a").read_bytes()
