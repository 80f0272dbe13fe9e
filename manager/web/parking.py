"""Lets a request wait for a topic, holding no database connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket

import gevent
from flask import request
from gevent.event import Event

from manager.web.services import Services

_READABLE = 1


class Parked:
    def __init__(self, services: Services, event: Event) -> None:
        self._services = services
        self._event = event
        self._client_left = False

    def wait(self, seconds: float) -> bool:
        """Returns on a wake-up or after `seconds`. False means that the request should end now."""
        if self._is_wanted():
            self._event.wait(seconds)
            self._event.clear()
        return self._is_wanted()

    def _is_wanted(self) -> bool:
        return not (self._client_left or self._services.closing)

    def notice_client_left(self) -> None:
        self._client_left = True
        self._event.set()


def client_socket() -> socket | None:
    found: socket | None = request.environ.get("gunicorn.socket")
    return found


@contextmanager
def park(services: Services, topic: str, client: socket | None) -> Iterator[Parked]:
    with services.db.wakeups.subscribe(topic) as event:
        parked = Parked(services, event)
        if client is None:
            yield parked
            return
        # A client that waits for its reply sends nothing, so a readable socket means that it has left.
        watcher = gevent.get_hub().loop.io(client.fileno(), _READABLE)

        def on_readable() -> None:
            watcher.stop()
            parked.notice_client_left()

        watcher.start(on_readable)
        try:
            yield parked
        finally:
            watcher.stop()
            watcher.close()
