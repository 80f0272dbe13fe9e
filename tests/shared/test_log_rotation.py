import re
import subprocess
import sys

WRITER = """
import logging, sys
from pathlib import Path
from shared.config import LogConfig
from shared.logsetup import configure_logging

configure_logging(LogConfig.model_construct(file=Path(sys.argv[1]), max_size=1, max_backups=100), "test")
print(flush=True)
input()
for number in range(400):
    logging.info("line %d %s end", number, "x" * 5000)
"""


def test_processes_that_share_a_log_lose_no_line_while_it_rotates(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "app.log"], **pipes) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:  # all at once
        writer.stdin.write(b"\n")
    for writer in writers:
        writer.communicate()

    files = sorted(tmp_path.glob("app.log*"), key=lambda file: -int(file.suffix[1:].replace("log", "0")))
    text = "".join(file.read_text() for file in files)
    assert len(files) > 4
    for writer in writers:
        assert re.findall(rf"test-{writer.pid} line (\d+) x{{5000}} end\n", text) == [str(n) for n in range(400)]
