from dataclasses import dataclass

from manager.db.references import Catalog


@dataclass(frozen=True)
class Target:
    id: int
    name: str
    mode: str
    node_id: int
    created_at: int


TARGETS = Catalog("target_server", "target", Target)
