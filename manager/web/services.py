"""What one manager process works with."""

import time

from flask import current_app

from manager.config import ManagerConfig
from manager.db.database import Database
from manager.storage.stores import open_stores


class Uptime:
    """How long this process has been able to hear runners. Their silence before that proves nothing."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def restart(self) -> None:
        self._since = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since


class Services:
    def __init__(self, config: ManagerConfig) -> None:
        self.config = config
        self.db = Database(config.database.url, config.cluster.lease_seconds)
        self.stores = open_stores(config)
        self.uptime = Uptime()
        self.stopping = False  # `ready` fails, but requests are still served
        self.closing = False  # parked requests end

    def close_waiters(self) -> None:
        self.closing = True
        self.db.wakeups.wake_all()


def services() -> Services:
    found: Services = current_app.extensions["cicd"]
    return found
