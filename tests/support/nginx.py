import getpass
import subprocess
from contextlib import contextmanager

from tests.support.parts import accepts_connections, require, wait_for


@contextmanager
def running_nginx(folder, port, server):
    """`server` is a server block that listens on that loopback port."""
    folder.mkdir(exist_ok=True)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    process = f"daemon off; user {getpass.getuser()}; pid {folder}/pid; error_log {folder}/error.log; events {{}}"
    (folder / "nginx.conf").write_text(f"{process} http {{ access_log off; {temporary} {server} }}")
    command = [require("nginx", "nginx-light"), "-e", folder / "error.log", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_for(lambda: accepts_connections(port), "nginx")
            yield
        finally:
            nginx.terminate()
