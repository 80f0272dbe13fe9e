import shutil
from collections.abc import Iterator

from node.config import NodeConfig
from shared.landing.kit import TOOLS
from shared.runner.check import Finding, check_folder, check_programs


def examine(config: NodeConfig) -> Iterator[Finding]:
    yield check_folder("workDir", config.node.work_dir)
    yield check_folder("tempDir", config.node.scratch)
    yield check_programs("landing", *TOOLS)
    if not (shutil.which("curl") or shutil.which("wget")):
        yield Finding("note", "health", "Without curl or wget, health.url works only for http:// and needs bash.")
