"""gunicorn's gevent worker, made fair between connections and able to drain."""

import socket
from contextlib import suppress
from types import FrameType
from typing import Any

import gevent
from gunicorn.workers.ggevent import GeventWorker

DRAIN_SECONDS = 5
STALLED_CLIENT_SECONDS = 300


class Worker(GeventWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._idle: set[Any] = set()

    def handle(self, listener: Any, client: Any, addr: Any) -> None:
        self._idle.add(client)
        try:
            super().handle(listener, client, addr)
        finally:
            self._idle.discard(client)

    def handle_request(self, listener_name: Any, req: Any, sock: Any, addr: Any) -> Any:
        self._idle.discard(sock)
        sock.settimeout(STALLED_CLIENT_SECONDS)
        super().handle_request(listener_name, req, sock, addr)
        if not self.alive:
            raise StopIteration  # gunicorn's way to close the connection
        self._idle.add(sock)
        gevent.sleep(0)  # a connection whose next request is always ready would starve the rest

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        gevent.spawn(self._drain)

    def _drain(self) -> None:
        """Fails `ready` but keeps serving, so that a load balancer turns away before anything is refused."""
        app: Any = getattr(self, "wsgi", None)
        if app:
            services = app.extensions["cicd"]
            services.begin_stopping()
            gevent.sleep(DRAIN_SECONDS)
            services.close_waiters()
        self.alive = False
        for client in list(self._idle):  # one idle keep-alive connection would hold the exit
            # Through a twin, the greenlet that reads it sees a plain end of input and not an error.
            with suppress(OSError), client.dup() as twin:
                twin.shutdown(socket.SHUT_RD)
