import threading
from typing import Any

from node.config import NodeConfig, NodeSettings
from node.deploy import DeployJob, remove_task_folders
from shared.landing.messages import RunDeploy
from shared.protocol import Command
from shared.runner.role import Rejection, Role


class Node(Role):
    kind = "node"
    settings: NodeSettings
    rejects_while_stopping = False
    busy_heartbeat_seconds = 1

    def __init__(self, config: NodeConfig) -> None:
        self.settings = config.node
        self._slot = threading.Lock()

    def describe(self) -> dict[str, Any]:
        return {
            "capacity": 1,
            "config": {"workDir": str(self.settings.work_dir), "tempDir": str(self.settings.scratch)},
        }

    def accept(self, command: Command) -> DeployJob:
        if command.type != "run_deploy":
            raise Rejection(f"A node takes only run_deploy, not {command.type}.")
        return DeployJob(RunDeploy.model_validate(command.payload), self.settings, self._slot)

    def tidy(self) -> None:
        remove_task_folders(self.settings.scratch, older_than_seconds=0)
