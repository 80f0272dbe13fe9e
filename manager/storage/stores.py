"""The artifact store and the relay store, as the config chooses them."""

from manager.config import ManagerConfig
from manager.storage.local import LocalStore


def open_stores(config: ManagerConfig) -> dict[str, LocalStore]:
    return {"artifact": LocalStore(config.storage.dir), "relay": LocalStore(config.agent.relay_dir)}
