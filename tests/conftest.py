import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.in_process import Manager  # noqa: E402
from tests.support.mysql import MysqlServer  # noqa: E402
from tests.support.proxy import FaultyProxy  # noqa: E402
from tests.support.site import Site  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    server = MysqlServer(tmp_path_factory.mktemp("mysql"))
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "mysql"])
def database_url(request):
    return "sqlite:///data/cicd.db" if request.param == "sqlite" else request.getfixturevalue("mysql").new_database()


@pytest.fixture
def manager(tmp_path, database_url):
    manager = Manager(tmp_path, database_url)
    yield manager
    manager.db.close()


@pytest.fixture
def start_site(tmp_path):
    sites = []

    def start(*arguments, **settings):
        sites.append(Site(tmp_path / f"site-{len(sites)}", *arguments, **settings))
        sites[-1].start()
        return sites[-1]

    yield start
    for site in sites:
        site.close()


@pytest.fixture
def site(start_site, database_url):
    """A manager of the test's own: one worker on SQLite, two on MySQL."""
    return start_site(database_url, workers=1 if database_url.startswith("sqlite") else 2)


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    """A manager, an agent and a node for tests that break none of them."""
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        site.start()
        site.agent = site.add_runner("agent", capacity=4)
        site.node = site.add_runner("node")
        site.target = site.add_target(site.node)
        yield site
    finally:
        site.close()


@pytest.fixture
def proxy(site):
    proxy = FaultyProxy(site.port)
    yield proxy
    proxy.close()


@pytest.fixture(params=["node", "ssh"])
def landing_site(shared_site, request):
    """The shared site, with `host` and `target` in each mode in turn."""
    site = shared_site
    if not hasattr(site, "ssh_host"):
        site.ssh_host = site.add_ssh_host()
    node_target = site.target
    site.host = site.node if request.param == "node" else site.ssh_host
    site.target = site.add_target(site.host)
    yield site
    site.target = node_target
