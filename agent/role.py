from typing import Any

from agent.build import BuildJob, archive_root
from agent.config import AgentConfig, AgentSettings
from agent.workspaces import Workspaces
from shared.host import remove_tree
from shared.protocol import CancelTask, Command, RunTask
from shared.runner.daemon import Rejection, Role

_SHOWN_SETTINGS = {
    "work_dir",
    "workspace_ttl_days",
    "git_key_type",
    "git_path",
    "git_clone_depth",
    "java_home",
    "maven_path",
    "node_path",
    "npm_path",
    "docker_path",
}


class Agent(Role):
    kind = "agent"
    settings: AgentSettings
    rejects_while_stopping = True

    def __init__(self, config: AgentConfig) -> None:
        self.settings = config.agent
        self._workspaces = Workspaces(config.agent.workspace_root)

    def describe(self) -> dict[str, Any]:
        return {
            "capacity": self.settings.capacity,
            "workspace_root": str(self.settings.workspace_root),
            "git_key_root": str(self.settings.git_key_root),
            "config": self.settings.model_dump(mode="json", include=_SHOWN_SETTINGS),
        }

    def accept(self, command: Command) -> BuildJob | CancelTask:
        if command.type == "run_task":
            return BuildJob(RunTask.model_validate(command.payload), self.settings, self._workspaces)
        if command.type == "cancel_task":
            return CancelTask.model_validate(command.payload)
        raise Rejection(f"This agent does not know the command {command.type}. Upgrade it.")

    def tidy(self) -> None:
        remove_tree(archive_root(self.settings))
