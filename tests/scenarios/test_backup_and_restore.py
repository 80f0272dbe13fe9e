"""From SQLite and a folder to MySQL and S3, with real processes and runners that never stop."""

import os
import threading

import pytest

from tests.support.minio import MinioServer
from tests.support.parts import wait_for
from tests.support.service import Service


@pytest.fixture
def minio(tmp_path):
    server = MinioServer(tmp_path / "minio")
    yield server
    server.stop()


def succeeding(program, *arguments):
    done = program.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_backup_under_load_on_sqlite_restores_into_mysql_and_a_rollback_works(start_site, mysql, minio):
    site = start_site(heartbeatTimeoutSeconds=9)
    agent, node = site.add_runner("agent", capacity=3), site.add_runner("node")
    secret = site.add_credential("open sesame")
    service = Service(site, [site.add_target(node)], keep=2, secrets={"WORD": secret}, after='echo "$WORD" | wc -c')
    deploys = [service.deploy("v1"), service.deploy("v2")]
    busy = site.add_project("seq 2000; head -c 99999 /dev/urandom >out", artifacts=[{"name": "out", "path": "out"}])
    chatter = "for _ in $(seq 600); do echo more; sleep 0.4; done"
    unfinished = site.queue(site.add_project(chatter))
    wait_for(lambda: site.printed(unfinished))
    builds, backed_up = [site.build(busy)], threading.Event()

    def keep_building():
        while not backed_up.is_set():
            builds.append(site.build(busy))

    load = threading.Thread(target=keep_building)
    load.start()
    try:
        succeeding(site.manager, "backup", "backup.tar")
    finally:
        backed_up.set()
        load.join()

    def everything_of(task):
        names = [each["name"] for each in site.call("GET", f"tasks/{task['id']}/artifacts")["items"]]
        contents = [site.request("GET", f"tasks/{task['id']}/artifacts/{name}").content for name in names]
        return site.task(task), site.lines(task), contents

    before = {task["id"]: everything_of(task) for task in deploys + builds}
    projects = site.call("GET", "projects")
    service.deploy("v3")  # the backup never hears of these, and the target drops v1
    forgotten = site.add_project(chatter)
    running = site.queue(forgotten)
    wait_for(lambda: site.printed(running))

    site.manager.kill()
    site.manager.config |= {"database": {"url": mysql.new_database()}, "storage": minio.new_storage()}
    site.manager.config["server"]["workers"] = 1
    os.rename(site.manager.folder / "data", site.manager.folder / "lost")
    succeeding(site.manager, "restore", "backup.tar")
    site.start()

    assert "a manager is listening" in succeeding(site.manager, "check")
    assert site.call("GET", "projects") == projects
    finished = site.call("GET", "tasks?status=success")["items"]
    assert {task["id"] for task in [*deploys, builds[0]]} <= {task["id"] for task in finished}
    assert all(everything_of(task) == before[task["id"]] for task in finished)
    site.wait(unfinished, "canceled", "restored")
    assert (service.recorded(), service.serving()) == (["unknown"], ["v3"])

    rollback = service.act("rollback")

    assert (service.recorded(), service.serving()) == ([1], ["v1"])
    assert "12" in site.log(rollback).splitlines()
    service.deploy("v4")
    assert service.serving() == ["v4"]
    assert site.add_project("true")["id"] > forgotten["id"]
    wait_for(lambda: not list(agent.folder.glob("**/outbox/pending/*")), "the old jobs to stop and their reports to go")
    assert (agent.process.poll(), node.process.poll()) == (None, None)
