"""A small web service. Change it, commit, and deploy again."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def answer(path: str, version: str) -> tuple[int, str]:
    if path == "/":
        return 200, f"Hello from {version}\n"
    if path == "/health":
        return 200, "ok\n"
    return 404, "Not found\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, text = answer(self.path, Path("version.txt").read_text().strip())
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


def main() -> None:
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
