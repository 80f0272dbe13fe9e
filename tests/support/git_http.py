"""Git's own HTTP backend, behind a password."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HttpHost(ThreadingHTTPServer):
    def __init__(self, root, username, password):
        super().__init__(("127.0.0.1", 0), _GitBackend)
        self.root = root
        self.login = "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
        self.logins_seen = set()
        self.on_login = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, repository):
        return f"http://127.0.0.1:{self.server_port}/{repository.path.name}"

    def stop(self):
        self.shutdown()
        self.server_close()


class _GitBackend(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.logins_seen.add(self.headers.get("Authorization"))
        if self.headers.get("Authorization") != self.server.login:
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        self.server.on_login()
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        self.wfile.write(
            (b"HTTP/1.0 404 Not Found\r\n" if reply.startswith(b"Status: 404") else b"HTTP/1.0 200 OK\r\n") + reply
        )

    do_GET = do_POST = serve  # noqa: N815
