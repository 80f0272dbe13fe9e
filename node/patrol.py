"""What a round inspects on a node."""

from node.config import NodeConfig
from shared.patrol.grounds import Grounds


def survey(config: NodeConfig) -> Grounds:
    return Grounds("node", config, config.node, (config.node.work_dir, config.node.scratch))
