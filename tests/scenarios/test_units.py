"""The systemd units, as far as they can be judged without a running systemd."""

import subprocess
from pathlib import Path

import pytest

from tests.support.parts import require
from tests.support.site import BIN

UNITS = Path(__file__).parents[2] / "systemd"


def analyze(*arguments):
    command = [require("systemd-analyze", "systemd"), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def install(name, folder, extra=""):
    unit = folder / f"cicd-{name}.service"
    unit.write_text((UNITS / unit.name).read_text().replace("/opt/cicd/bin", str(BIN)) + extra)
    return unit


@pytest.mark.parametrize("name", ["manager", "agent", "node"])
def test_systemd_accepts_the_unit_and_would_not_accept_a_typo(tmp_path, name):
    verified = analyze("verify", "--recursive-errors=no", install(name, tmp_path))
    assert (verified.returncode, verified.stdout) == (0, "")

    assert analyze("verify", "--recursive-errors=no", install(name, tmp_path, "WantedBi=x\n")).returncode


@pytest.mark.parametrize(("name", "exposure"), [("manager", 20), ("agent", 50)])
def test_the_unit_stays_hardened(tmp_path, name, exposure):
    judged = analyze("security", "--offline=true", f"--threshold={exposure}", install(name, tmp_path))
    assert judged.returncode == 0, judged.stdout
