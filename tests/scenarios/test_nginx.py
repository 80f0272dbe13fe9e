"""The manager behind a real nginx with TLS and a sub-path, and a static site served by one."""

import re
import subprocess
from pathlib import Path

import pytest
import requests

from shared.yamlfile import parse_documents
from tests.support.nginx import running_nginx
from tests.support.parts import free_port, require
from tests.support.service import Service

RECIPES = (Path(__file__).parents[2] / "docs/recipes.md").read_text()


@pytest.fixture
def site(start_site):
    site, port = start_site(commandWaitSeconds=10), free_port()
    site.public_url, site.certificate = f"https://127.0.0.1:{port}/ci/", str(site.folder / "cert.pem")
    subject = ["-subj", "/CN=cicd", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", site.folder / "key.pem", "-out", site.certificate]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run(
        [require("openssl", "openssl"), "req", "-x509", *key, *subject, *files], check=True, capture_output=True
    )
    server = f"""server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {site.certificate}; ssl_certificate_key {site.folder}/key.pem;
        location /ci/ {{ proxy_pass {site.url}/; proxy_http_version 1.1; proxy_read_timeout 25s; }}
    }}"""
    with running_nginx(site.folder / "nginx", port, server):
        yield site


def test_runners_work_through_tls_and_a_sub_path(site):
    agent, node = (site.add_runner(kind, url=site.public_url, start=False) for kind in ("agent", "node"))
    assert "set server.caFile" in node.command("check").stdout
    agent.config["server"]["caFile"] = site.certificate
    node.config["server"]["insecureSkipVerify"] = True
    site.start_runner(agent)
    service = Service(site, [site.add_target(site.start_runner(node))])

    service.deploy("v1")

    assert service.serving() == ["v1"]
    too_large = site.add_project("head -c 3000000 /dev/urandom >a", artifacts=[{"name": "a", "path": "a"}])
    site.build(too_large, "failed", "too_large")  # for nginx's default client_max_body_size


@pytest.mark.long
def test_a_live_log_stays_open_through_a_silence_longer_than_the_proxys_timeout(site):
    site.add_runner("agent")
    gate = site.gate()
    task = site.queue(site.add_project(f"echo before; {gate.wait}; echo after"))
    url = f"{site.public_url}api/tasks/{task['id']}/events"
    received = b""

    with site.http.get(url, stream=True, verify=site.certificate, timeout=90) as response:
        for block in response.iter_content(None):
            received += block
            if received.count(b": keep-alive") == 2:  # 30 s with nothing to say
                gate.open()

    assert re.search(rb'(?s)"before".*"after".*event: end', received)


def test_the_static_site_recipe(shared_site):
    site, port = shared_site, free_port()
    root = site.folder / site.unique("site")
    recipe = (
        RECIPES.partition("### A static site")[2].replace("/srv/site", str(root)).replace("web-01, web-02", site.target)
    )
    recipe = recipe.replace("listen 8080", f"listen 127.0.0.1:{port}").replace(":8080", f":{port}")
    document, server = re.findall(r"(?s)```\w+\n(.*?)```", recipe)[:2]
    repository = site.add_repository({"dist/index.html": "one"})
    (settings,) = parse_documents(document.encode(), "recipe")
    project = site.add_project("true", repository=repository, artifacts=[{"name": "site", "path": "dist"}], **settings)

    with running_nginx(site.folder / site.unique("nginx"), port, server):
        for page, status, served in (("one", "success", "one"), ("", "failed", "one"), ("two", "success", "two")):
            repository.commit({"dist/index.html": page})
            site.build(project, status, environment="production")
            assert requests.get(f"http://127.0.0.1:{port}/", timeout=10).text == served
