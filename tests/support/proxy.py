"""An HTTP proxy between a runner and the manager, which breaks the calls that a test chooses."""

import http.client
import io
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FaultyProxy(ThreadingHTTPServer):
    def __init__(self, manager_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.manager_port = manager_port
        self.planned = []
        self.slowed = set()  # methods whose bodies trickle
        self.requests = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def plan(self, fault, call, containing=b""):
        """Once, for a call such as `GET /api/agent/commands`, whose reply has those bytes."""
        self.planned.append((fault, call, containing))

    def strikes(self, fault, call, reply=b""):
        with self._lock:
            for plan in self.planned:
                if plan[0] == fault and plan[1] in call and plan[2] in reply:
                    self.planned.remove(plan)
                    return True
        return False

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward(self):
        proxy, call = self.server, f"{self.command} {self.path}"
        proxy.requests.append((call, dict(self.headers)))
        body = b"".join(self.blocks(self.rfile, int(self.headers.get("Content-Length", 0))))
        if proxy.strikes("bad gateway", call):
            self.send_error(502)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.manager_port)
        with suppress(OSError, http.client.HTTPException):
            if proxy.strikes("truncate request", call):
                upstream.request(self.command, self.path, body[: len(body) // 2], dict(self.headers))
            else:
                upstream.request(self.command, self.path, body, dict(self.headers))
                self.answer(call, upstream.getresponse())
        upstream.close()

    def answer(self, call, response):
        proxy, reply = self.server, response.read()
        if proxy.strikes("lose reply", call, reply):
            return
        self.send_response(response.status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        if proxy.strikes("truncate reply", call, reply):
            reply = reply[: len(reply) // 2]
        elif proxy.strikes("corrupt reply", call, reply):
            reply = reply[:-1] + bytes([reply[-1] ^ 1])
        self.wfile.writelines(self.blocks(io.BytesIO(reply), len(reply)))

    def blocks(self, source, size):
        while size and (block := source.read(min(size, 100_000))):
            size -= len(block)
            yield block
            if size and self.command in self.server.slowed:
                time.sleep(0.05)

    do_GET = do_POST = do_PUT = forward  # noqa: N815
