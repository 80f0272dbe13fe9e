from agent.check import examine
from agent.config import AgentConfig
from agent.patrol import survey
from agent.role import Agent
from shared.runner.cli import runner_commands

main = runner_commands(
    "agent", AgentConfig, Agent, examine, survey, "An agent checks out, builds and conducts deploys. It only dials out."
)
