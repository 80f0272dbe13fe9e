"""A short run of `scripts/chaos`, and proof that its check can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

from scripts.chaos_run.evidence import Evidence, Outcome, expected_log
from scripts.chaos_run.run import LEASE_SECONDS, ChaosRun
from tests.support.cluster import Cluster
from tests.support.minio import MinioServer

LEDGER = "start a p x, start b q x, end a p x, start c p x, end b q x, end c p x"


@pytest.mark.long
def test_every_task_runs_once_while_leaders_and_the_database_are_killed_and_frozen(tmp_path, mysql, request):
    minio = MinioServer(tmp_path / "minio")
    request.addfinalizer(minio.stop)
    with Cluster(tmp_path / "site", mysql, minio.new_storage(), LEASE_SECONDS) as cluster:
        evidence = ChaosRun(cluster, seed=1).run(tasks=50, faults=5)

    assert (len(evidence.accepted), evidence.violations()) == (50, [])


def test_the_script_loads_and_refuses_more_faults_than_its_tasks_allow():
    command = [sys.executable, "-m", "scripts.chaos_run", "--tasks", "10"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "Each fault needs two tasks" in done.stderr


def sound_evidence():
    outcomes = [Outcome(ticket, "success", expected_log(ticket), ticket) for ticket in "abc"]
    return Evidence(2, {"a", "b"}, {"c", "never arrived"}, LEDGER.split(", "), outcomes)


@pytest.mark.parametrize(
    ("doctor", "violation"),
    [
        (lambda it: it.ledger.extend(["start a p y", "end a p y"]), "a was stored 1 time(s), started 2 and ended 2"),
        (lambda it: it.ledger.extend(["start c p y", "end c p y"]), "c was stored 1 time(s), started 2 and ended 2"),
        (lambda it: it.ledger.pop(), "c was stored 1 time(s), started 1 and ended 0"),
        (lambda it: it.accepted.add("d"), "d was stored 0 time(s), started 0 and ended 0"),
        (lambda it: it.outcomes.append(it.outcomes[0]), "a was stored 2 time(s), started 1 and ended 1"),
        (lambda it: it.unanswered.clear(), "c was refused, yet it exists"),
        (lambda it: it.ledger.insert(1, it.ledger.pop(3)), "c started while p had another build"),
        (lambda it: setattr(it, "capacity", 1), "b took x over its capacity"),
        (lambda it: it.outcomes[1].log.pop(5), "b has a wrong log"),
        (lambda it: it.outcomes[1].log.insert(1, "b line 1"), "b has a wrong log"),
        (lambda it: it.outcomes[1].log.reverse(), "b has a wrong log"),
        (lambda it: setattr(it.outcomes[0], "status", "running"), "a is running"),
        (lambda it: setattr(it.outcomes[0], "artifact", "b"), "a has a wrong artifact"),
    ],
)
def test_the_check_finds_what_was_planted(doctor, violation):
    evidence = sound_evidence()
    assert evidence.violations() == []

    doctor(evidence)

    assert evidence.violations()[0].startswith(violation)
