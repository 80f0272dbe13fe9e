import json
import os
import signal
import subprocess

import pytest

from tests.support.parts import free_port
from tests.support.site import BIN, PASSWORD, clean_environment


@pytest.fixture
def site(shared_site):
    return shared_site


def project_file(site, name, extra=""):
    url = site.add_repository().url
    return f'name: {name}\ngit:\n  url: {url}\nsteps:\n  - run: |\n      echo "$V"\n      exit $CODE\n{extra}'


def test_apply_run_logs_and_status(site):
    name = site.unique("商店 shop")
    text = project_file(site, name, "parameters: [{name: CODE, default: 0}]\nenv: {V: 1.10}\n")

    assert site.cicd("apply", "-f", "-", stdin=text).stdout == f"{name}: created\n"
    assert site.cicd("apply", "-f", "-", stdin="\ufeff" + text.replace("\n", "\r\n")).stdout == f"{name}: unchanged\n"
    passed, failed = site.cicd("run", name), site.cicd("run", name, "-p", "CODE=4")

    assert (passed.returncode, failed.returncode) == (0, 1)
    assert "1.10" in passed.stdout.splitlines()
    assert site.cicd("logs", name).stdout == site.cicd("logs", "-f", name).stdout == failed.stdout
    assert [
        json.loads(line)["text"] for line in site.cicd("logs", name, "--json").stdout.splitlines()
    ] == failed.stdout.splitlines()
    assert json.loads(site.cicd("run", name, "--json").stdout)["status"] == "success"
    assert site.cicd("retry", name).returncode == 0
    assert [row.split()[5] for row in site.cicd("status", name).stdout.splitlines()[1:]] == [
        "success",
        "success",
        "failed",
        "success",
    ]
    assert site.cicd("apply", "-f", "-", stdin=text.replace("1.10", "no")).stdout.startswith(f"{name}: updated\n")
    task_id = passed.stderr.partition("(task ")[2].partition(")")[0]
    title = f"{name} #1 (task {task_id})"
    assert passed.stderr == f"Queued {title}.\n{site.url}/tasks/{task_id}\n{title}: success\n"
    assert site.cicd("api", "get", f"/api/tasks/{task_id}/log").stdout == passed.stdout


def test_a_developer_sees_the_pause_after_a_rollback_but_may_not_end_it(site, tmp_path):
    user = site.unique("user")
    live = {"name": "live", "targets": [site.target], "path": str(tmp_path), "start": ":", "auto": {"tags": ["v*"]}}
    project = site.add_project(":", environments=[live])
    name, member = project["name"], f"projects/{project['id']}/members/{user}"
    site.call("POST", "users", {"username": user, "password": PASSWORD})
    site.call("PUT", member, {"role": "developer"})
    token = site.call("POST", "auth/login", {"username": user, "password": PASSWORD})["token"]
    for _ in range(2):
        site.build(project, environment="live")
    site.wait(site.call("POST", f"projects/{name}/environments/live/rollback", {}))

    assert site.cicd("status", name, CICD_API_TOKEN=token).stdout.endswith(f"Resume them: cicd resume {name} live\n")
    refused = site.cicd("resume", name, "live", CICD_API_TOKEN=token)
    assert (refused.returncode, refused.stderr) == (1, "Error: Only a maintainer of the project may do this.\n")
    assert site.cicd("resume", name, "live").returncode == 0
    assert "paused" not in site.cicd("status", name, CICD_API_TOKEN=token).stdout


def test_the_lines_of_several_targets_name_their_own(site, tmp_path):
    names = [site.target, site.add_target(site.node)]
    targets = [{"target": name, "path": str(tmp_path / name)} for name in names]
    project = site.add_project("echo built", environments=[{"name": "live", "targets": targets, "start": "echo up"}])

    lines = site.cicd("run", project["name"], "-e", "live").stdout.splitlines()

    assert {"built", *(f"[{name}] up" for name in names)} <= set(lines)


def test_api_sends_a_body_and_prints_the_reply(site):
    name = site.unique("凭据")
    created = site.cicd(
        "api", "POST", "credentials", "-", stdin=json.dumps({"name": name, "type": "secret", "value": "x"})
    )
    assert json.loads(created.stdout) == site.call("GET", f"credentials/{name}")
    deleted = site.cicd("api", "DELETE", f"credentials/{name}")
    assert (deleted.returncode, deleted.stdout) == (0, "")
    assert site.request("GET", f"credentials/{name}").status_code == 404


def test_login_saves_a_private_token_for_that_manager_only(site, tmp_path):
    env = {"CICD_API_TOKEN": "", "XDG_CONFIG_HOME": str(tmp_path)}
    assert "cicd login" in site.cicd("status", **env).stderr
    assert "password is wrong" in site.cicd("login", stdin="nope\n", **env).stderr

    assert site.cicd("login", stdin=f"{PASSWORD}\r\n", **env).returncode == 0

    assert (tmp_path / "cicd/profile.json").stat().st_mode & 0o777 == 0o600
    assert site.cicd("status", **env, CICD_URL="").returncode == 0
    assert "not signed in" in site.cicd("status", **env, CICD_URL=f"http://localhost:{site.port}").stderr

    assert site.cicd("logout", **env).stdout == f"Signed out of {site.url}.\n"
    assert json.loads(site.cicd("status", "--json", **env).stdout)["error"]["code"] == "not_signed_in"


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected"),
    [
        (
            "apply -f -",
            "name: a\ngit: {url: 'file:///r'}\nstep: [{run: x}]",
            "step: unknown key; did you mean 'steps'?",
        ),
        ("apply -f -", "name: a\n\tgit: x", "line 2"),
        ("apply -f -", "name: 12", "name: must not be only digits"),
        ("apply -f -", "name: ..", "name: must not contain /"),
        ("apply -f -", "- a", "must be a project"),
        ("apply -f -", "", "is empty"),
        ("apply -f /no/such/file", "", "No such file"),
        ("run nope", "", "There is no project 'nope'"),
        ("run nope -p X", "", "NAME=VALUE"),
        ("logs 999999", "", "There is no task 999999"),
        ("login --url localhost:1", "", "must start with http://"),
    ],
)
def test_a_mistake_is_named(site, arguments, stdin, expected):
    done = site.cicd(*arguments.split(), stdin=stdin)
    assert done.returncode
    assert expected in done.stderr


def test_a_bad_token_or_address_is_named(site):
    assert "cicd login" in site.cicd("status", CICD_API_TOKEN="nonsense").stderr
    assert "characters" in site.cicd("status", CICD_API_TOKEN="令牌").stderr
    assert "Connection refused" in site.cicd("status", CICD_URL=f"http://127.0.0.1:{free_port()}").stderr


def follow_in_background(site, project):
    env = clean_environment(CICD_URL=site.url, CICD_API_TOKEN=site.token)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test runner started in the background ignores SIGINT, and the client would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    client = subprocess.Popen([BIN / "cicd", "run", project["name"]], env=env, **options)
    seen = b""
    while not seen.endswith(b"ready\n"):
        seen += os.read(client.stdout.fileno(), 1) or pytest.fail(client.stderr.read())
    return client, seen.decode()


def test_ctrl_c_leaves_the_task_running_and_cancel_ends_it(site):
    project = site.add_project("echo ready; sleep 300")
    interrupted, _ = follow_in_background(site, project)
    interrupted.send_signal(signal.SIGINT)
    assert "cicd cancel" in interrupted.communicate()[1]
    assert "stopping" in site.cicd("cancel", project["name"]).stdout

    following, _ = follow_in_background(site, project)
    site.cicd("cancel", project["name"])
    following.communicate()

    assert (interrupted.returncode, following.returncode) == (130, 3)


def test_run_follows_the_log_across_a_restart_of_the_manager(start_site):
    site = start_site()
    site.add_runner("agent")
    gate = site.gate()
    client, before = follow_in_background(site, site.add_project(f"echo ready; {gate.wait}; seq 1000"))

    site.manager.kill()
    gate.open()
    site.start_manager()

    assert before + client.communicate()[0] == site.log({"id": 1})
    assert client.returncode == 0
