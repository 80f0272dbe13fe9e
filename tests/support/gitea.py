"""A Gitea server of the tests' own. Import the fixture `gitea` to use it."""

import getpass
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.support.parts import free_port, require, wait_for

USER, PASSWORD = "team", "correct-horse-9"

_SETTINGS = """
RUN_USER = {account}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = warn
"""


class Gitea:
    def __init__(self):
        program = require("gitea", "gitea")
        self._names = itertools.count(1)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        # Gitea does not run as root, and another account may not be able to enter the checkout or pytest's folders.
        account = pwd.getpwnam("nobody" if os.geteuid() == 0 else getpass.getuser())
        self._folder = Path(tempfile.mkdtemp(prefix="cicd-gitea-"))
        self._program = shutil.copy(program, self._folder)
        settings = self._folder / "app.ini"
        settings.write_text(_SETTINGS.format(account=account.pw_name, folder=self._folder, port=port, url=self.url))
        self._options = {
            "cwd": self._folder,
            "env": {"HOME": str(self._folder), "PATH": os.defpath, "USER": account.pw_name},
        }
        if os.geteuid() == 0:
            self._options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            for path in (self._folder, settings):
                os.chown(path, account.pw_uid, account.pw_gid)
        self.http = requests.Session()
        self.http.trust_env = False
        with open(self._folder / "server.log", "ab") as log:
            command = [self._program, "-c", settings, "web"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **self._options)

    def set_up(self):
        wait_for(self._answers, "Gitea", 120)
        person = ["--username", USER, "--password", PASSWORD, "--email", "team@example.com", "--admin"]
        command = [self._program, "-c", self._folder / "app.ini", "admin", "user", "create", *person]
        subprocess.run([*command, "--must-change-password=false"], check=True, capture_output=True, **self._options)
        wanted = {"name": "tests", "scopes": ["all"]}
        self.token = self.call("POST", f"users/{USER}/tokens", wanted, auth=(USER, PASSWORD))["sha1"]
        self.http.headers["Authorization"] = f"token {self.token}"

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "server.log").read_text()
        with suppress(requests.ConnectionError):
            return self.request("GET", "version").ok

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def request(self, method, path, body=None, **options):
        return self.http.request(method, f"{self.url}/api/v1/{path}", json=body, timeout=60, **options)

    def call(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        assert response.ok, response.text
        return response.json() if response.content else None

    def new_repository(self):
        """An empty private one. Returns its path, such as team/shop-1."""
        wanted = {"name": f"shop-{next(self._names)}", "private": True, "default_branch": "main"}
        return self.call("POST", "user/repos", wanted)["full_name"]

    def push_url(self, repository):
        return f"{self.url.replace('//', f'//{USER}:{self.token}@')}/{repository}.git"


@pytest.fixture(scope="module")
def gitea():
    server = Gitea()
    try:
        server.set_up()
        yield server
    finally:
        server.stop()
