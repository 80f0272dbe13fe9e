import hashlib
import io
import tarfile

import pytest

from tests.support.parts import wait_for
from tests.support.service import Service
from tests.support.site import processes_in


@pytest.fixture
def site(reused_site_on_each_database):
    return reused_site_on_each_database


def test_a_commit_becomes_a_running_service(site):
    agent = site.add_runner("agent")
    target = site.add_target(site.add_runner("node"))
    service = Service(site, [target])

    queued = service.queue("v1")
    events = list(site.events(queued))
    task = site.wait(queued)

    assert service.serving() == ["v1"]
    assert (service.paths[0] / "current").resolve().parent == service.paths[0] / "releases"
    assert (task["phase"], task["progress"], task["agentId"]) == ("start", 100, agent.id)
    assert (task["ref"], task["commit"]) == ("refs/heads/main", service.repository.git("rev-parse", "HEAD"))
    assert [(state["name"], state["status"]) for state in task["steps"] + task["targets"]] == [
        ("step 1", "success"),
        (target, "success"),
    ]
    lines = site.lines(task)
    assert [line["seq"] for line in lines] == list(range(1, len(lines) + 1))
    assert {line["source"] for line in lines} == {"agent", target}
    assert [line for name, _, data in events if name == "log" for line in data["items"]] == lines
    assert site.log(task).splitlines() == [line["text"] for line in lines]
    assert events[-1] == ("end", None, task)
    progress = [data["progress"] for name, _, data in events if name == "task"]
    assert progress == sorted(progress)

    (artifact,) = site.call("GET", f"tasks/{task['id']}/artifacts")["items"]
    archive = site.request("GET", f"tasks/{task['id']}/artifacts/app").content
    assert (artifact["size"], artifact["sha256"]) == (len(archive), hashlib.sha256(archive).hexdigest())
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.getnames() == ["serve.py", "version"]

    service.deploy("v2")
    assert service.serving() == ["v2"]


def test_a_failing_step_ends_the_task_and_a_retry_builds_the_same_commit(site):
    site.add_runner("agent")
    repository = site.add_repository({"file": "first"})
    project = site.add_project("cat file; echo; exit 7", "echo never", repository=repository)

    failed = site.build(project, "failed", "step_failed")

    assert "'step 1' exited with code 7" in failed["message"]
    assert [(step["status"], step["exitCode"]) for step in failed["steps"]] == [("failed", 7), ("skipped", None)]
    assert "never" not in site.log(failed)

    repository.commit({"file": "second"})
    site.change_project(project, steps=[{"run": "cat file"}])
    retried = site.wait(site.call("POST", f"tasks/{failed['id']}/retry"))
    assert (retried["number"], retried["trigger"], site.printed(retried)) == (2, "retry", ["first"])


def test_cancel_ends_the_whole_process_tree_before_the_task_ends(site):
    agent = site.add_runner("agent")
    script = "sleep 300 & setsid sleep 300 & (trap '' TERM; echo ready; exec env -i sleep 300) & wait"
    project = site.add_project(script)
    running, queued = site.queue(project), site.queue(project)
    site.wait_for_line(running, "ready")
    workspace = agent.folder / "workspace"
    wait_for(lambda: len(processes_in(workspace)) >= 4)

    assert site.call("POST", f"tasks/{queued['id']}/cancel")["status"] == "canceled"
    assert site.call("POST", f"tasks/{running['id']}/cancel")["status"] == "running"
    task = site.wait(running, "canceled")

    assert processes_in(workspace) == []
    assert task["steps"][0]["status"] == "canceled"
    assert site.task(queued)["startedAt"] is None


def test_many_builds_each_run_once_and_keep_to_the_limits(site):
    """On MySQL, two workers dispatch at once. The steps themselves record what happened."""
    for _ in range(2):
        site.add_runner("agent", capacity=2)
    journal = site.folder / "journal"
    note = f'$CICD_TASK_ID $CICD_PROJECT ${{PWD%/*}}" >>{journal}'
    repository = site.add_repository()
    projects = [
        site.add_project(f'echo "+ {note}; sleep 0.05; echo "- {note}', repository=repository) for _ in range(6)
    ]

    tasks = [site.wait(task) for task in [site.queue(project) for _ in range(6) for project in projects]]

    started, running = [], set()
    for sign, *build in map(str.split, journal.read_text().splitlines()):
        if sign == "-":
            running.remove(tuple(build))
            continue
        task_id, project, agent = build
        assert all(other[1] != project for other in running)
        assert sum(other[2] == agent for other in running) < 2
        running.add(tuple(build))
        started.append(int(task_id))
    assert sorted(started) == [task["id"] for task in tasks]
