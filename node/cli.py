from node.check import examine
from node.config import NodeConfig
from node.patrol import survey
from node.role import Node
from shared.runner.cli import runner_commands

main = runner_commands(
    "node", NodeConfig, Node, examine, survey, "A node lands releases on its own host. It only dials out."
)
