"""The app factory. It opens no connection and starts no loop."""

from flask import Flask, Response
from werkzeug.middleware.proxy_fix import ProxyFix

from manager.auth import api as auth
from manager.cluster import api as cluster
from manager.config import ManagerConfig
from manager.credentials import api as credentials
from manager.deploys import api as deploys
from manager.deploys import runner_api as runner_deploys
from manager.dispatch import agent_api
from manager.dispatch import runner_api as runner_sessions
from manager.projects import api as projects
from manager.resources import api as resources
from manager.runners.api import runner_routes
from manager.targets import api as targets
from manager.tasks import api as tasks
from manager.tasks import runner_api as runner_tasks
from manager.web.inputs import IdConverter
from manager.web.replies import explain_errors
from manager.web.services import Services

_FOR_PEOPLE = (cluster, auth, credentials, resources, targets, projects, tasks, deploys, agent_api)
_FOR_RUNNERS = (runner_sessions, runner_tasks, runner_deploys)


def create_app(config: ManagerConfig) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    app.extensions["cicd"] = Services(config)
    app.url_map.converters["id"] = IdConverter
    app.url_map.merge_slashes = False
    for module in (*_FOR_PEOPLE, *_FOR_RUNNERS):
        app.register_blueprint(module.blueprint)
    app.register_blueprint(runner_routes("agent"))
    app.register_blueprint(runner_routes("node"))
    explain_errors(app)
    app.after_request(_forbid_sniffing)
    if proxies := config.server.trusted_proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, proxies, proxies, proxies, x_prefix=proxies)  # type: ignore[method-assign]
    return app


def _forbid_sniffing(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"  # a log full of markup stays text
    return response
