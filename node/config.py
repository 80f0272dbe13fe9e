from pathlib import Path

from shared.config import OptionalPath, section
from shared.runner.config import RunnerConfig, RunnerSettings


class NodeSettings(RunnerSettings):
    temp_dir: OptionalPath = None

    @property
    def scratch(self) -> Path:
        return self.temp_dir or self.work_dir / "tmp"


class NodeConfig(RunnerConfig):
    node: NodeSettings = section()
