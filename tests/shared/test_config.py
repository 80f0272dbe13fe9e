import os
import time
from pathlib import Path

import pytest

from agent.config import AgentConfig
from shared.config import LogConfig
from shared.errors import UserError
from shared.logsetup import _AgingFileHandler
from shared.runner.config import load_runner_config
from shared.validation import validate
from shared.yamlfile import parse_documents

CLEAN = (
    "server:\n  token: abc\nagent:\n  name: 构建机\n  labels: [1.10, 010, no, 1e3, 12:30, 2024-01-01]\n  capacity: 2\n"
)


def load(folder, content):
    (folder / "config.yaml").write_bytes(content)
    return load_runner_config(AgentConfig, folder / "config.yaml")


def test_unquoted_values_stay_as_typed(tmp_path):
    agent = load(tmp_path, CLEAN.encode()).agent
    assert (agent.labels, agent.capacity) == (["1.10", "010", "no", "1e3", "12:30", "2024-01-01"], 2)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "  \n").encode(),
        CLEAN.replace("\n", "\t\n").encode(),
        CLEAN.replace("abc", "' abc '").encode(),
        f"---\n{CLEAN}  workDir:\nlog:\n---\n".encode(),
    ],
    ids=["bom", "utf-16", "crlf", "trailing spaces", "trailing tabs", "padded token", "empty keys"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN.encode())


def test_paths_start_at_the_config_file_and_the_token_may_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("CICD_TOKEN", "from-env")
    config = load(tmp_path, b"agent: {workspaceRoot: ../w, gitPath: bin/git, mavenPath: mvn, gitKeyRoot: ~/k}")
    agent = config.agent
    assert (agent.work_dir, agent.workspace_root, agent.git_key_root) == (
        tmp_path / "work",
        tmp_path.parent / "w",
        Path.home() / "k",
    )
    assert (agent.git_path, agent.maven_path, config.log.file) == (
        f"{tmp_path}/bin/git",
        "mvn",
        tmp_path / "logs/app.log",
    )
    assert config.server.token == "from-env"


def test_all_mistakes_are_listed_at_once(tmp_path):
    with pytest.raises(UserError) as caught:
        load(tmp_path, b"server: {token: a, insecureSkipVerify: maybe}\nlog: {maxSize: 1}\nagent: {capacity: 99}")
    assert caught.value.message.splitlines()[1:] == [
        "  server.insecureSkipVerify: must be true or false, not 'maybe'",
        "  log.maxSize: unknown key; did you mean 'max-size'?",
        "  agent.capacity: must be less than or equal to 50",
    ]


BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join(['*' + previous] * 10)}]\n"
    for previous, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a: 1\na: 2", "line 2: the key 'a' appears twice"),
        (b"run: ! grep x file", "in quotes"),
        (b"run: !!python/object/apply:os.system [id]", "in quotes"),
        (b"run: {{ x }}", "in quotes"),
        (b"a:\n\tb: 1", "line 2"),
        ("name: 构建".encode("gbk"), "Save it as UTF-8"),
        (BOMB.encode(), "more than 100,000 values"),
        (b"a: &a [*a]", "no finished anchor"),
        (b"[" * 40 + b"]" * 40, "32 levels"),
        (b"[" * 100_000, "nest"),
        (b"#" * (2**20 + 1), "limit of 1 MB"),
    ],
    ids=range(11),
)
def test_yaml_that_cannot_be_read_safely_names_the_cause(content, expected):
    with pytest.raises(UserError, match=expected):
        parse_documents(content, "file")


def test_merge_keys_work():
    assert parse_documents(b"- &a {x: 1, y: 1}\n- {y: 2, <<: *a}", "file") == [
        [{"x": "1", "y": "1"}, {"x": "1", "y": "2"}]
    ]


def test_old_log_backups_are_removed(tmp_path):
    for name, days in (("app.log.1", 1), ("app.log.2", 31)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)
    _AgingFileHandler(validate(LogConfig, {"file": "app.log"}, tmp_path)).close()
    assert [path.name for path in tmp_path.glob("app.log.*")] == ["app.log.1"]
