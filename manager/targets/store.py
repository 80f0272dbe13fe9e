from dataclasses import dataclass

from manager.db.references import Catalog


@dataclass(frozen=True)
class Target:
    id: int
    name: str
    mode: str
    node_id: int | None
    host: str | None
    port: int | None
    ssh_user: str | None
    credential_id: int | None
    jump_id: int | None
    host_key: str | None
    offered_host_key: str | None
    created_at: int


TARGETS = Catalog("target_server", "target", Target, target_column="jump_id")
