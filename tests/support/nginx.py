"""A real nginx on loopback, with any server block or with the config that we ship."""

import getpass
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.parts import accepts_connections, free_port, require, wait_for

EXAMPLE = Path(__file__).parents[2] / "manager/nginx.example.conf"


@contextmanager
def running_nginx(folder, port, server):
    """`server` is a server block that listens on that loopback port."""
    folder.mkdir(exist_ok=True)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    process = f"daemon off; user {getpass.getuser()}; pid {folder}/pid; error_log {folder}/error.log;"
    events = "worker_rlimit_nofile 2048; events { worker_connections 2048; }"
    (folder / "nginx.conf").write_text(f"{process} {events} http {{ access_log off; {temporary}\n{server} }}")
    command = [require("nginx", "nginx-light"), "-e", folder / "error.log", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_for(lambda: accepts_connections(port) or nginx.poll(), "nginx")
            assert nginx.poll() is None, (folder / "error.log").read_text()
            yield
        finally:
            nginx.terminate()


@dataclass(frozen=True)
class Front:
    url: str  # HTTPS, with the sub-path and no trailing slash
    certificate: str  # self-signed, so it is also the CA file
    plain_url: str  # only redirects


@contextmanager
def shipped_nginx(folder, manager_ports, prefix="", read_seconds=None):
    """nginx.example.conf with only addresses, paths and timeouts changed. Managers need `trustedProxies: 1`."""
    folder.mkdir(parents=True, exist_ok=True)
    port, plain_port = free_port(), free_port()
    _make_certificate(folder)
    config = EXAMPLE.read_text()
    servers = "".join(re.findall(r" *server 127\.0\.0\.1:9866.*\n", config))
    changes = {
        servers: "".join(servers.replace(":9866", f":{each}") for each in manager_ports),
        "listen 80;": f"listen 127.0.0.1:{plain_port};",
        "listen 443 ": f"listen 127.0.0.1:{port} ",
        "ci.example.com": "127.0.0.1",
        "/etc/ssl/cicd": str(folder),
        "location ^~ / {": f"location ^~ {prefix}/ {{",
        'X-Forwarded-Prefix ""': f'X-Forwarded-Prefix "{prefix}"',
    }
    for old, new in changes.items():
        assert old in config, old
        config = config.replace(old, new)
    if read_seconds:
        config = re.sub(r"(?<=proxy_read_timeout )\d+", lambda old: str(min(int(old[0]), read_seconds)), config)
    with running_nginx(folder, port, config):
        yield Front(f"https://127.0.0.1:{port}{prefix}", f"{folder}/fullchain.pem", f"http://127.0.0.1:{plain_port}")


def _make_certificate(folder):
    subject = ["-subj", "/CN=cicd", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", folder / "privkey.pem", "-out", folder / "fullchain.pem"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run(
        [require("openssl", "openssl"), "req", "-x509", *key, *subject, *files], check=True, capture_output=True
    )
