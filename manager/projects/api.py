from flask import Response

from manager.auth.guard import admin_blueprint
from manager.db.session import Reader
from manager.projects import admin, store
from manager.projects.document import ProjectDocument
from manager.web.inputs import Page, body, query
from manager.web.replies import listing, no_content, reply
from manager.web.services import services

blueprint = admin_blueprint("projects")


@blueprint.get("/projects")
def list_projects() -> Response:
    page = query(Page)

    def read(db: Reader) -> Response:
        projects = store.list_projects(db, page.limit, page.offset)
        return listing([admin.describe_project(db, project) for project in projects], store.count_projects(db))

    return services().db.read(read)


@blueprint.post("/projects")
def create_project() -> Response:
    return _save(None, 201)


@blueprint.get("/projects/<reference>")
def get_project(reference: str) -> Response:
    return reply(services().db.read(lambda db: admin.describe_project(db, store.get_project(db, reference))))


@blueprint.put("/projects/<reference>")
def replace_project(reference: str) -> Response:
    return _save(reference, 200)


@blueprint.delete("/projects/<reference>")
def delete_project(reference: str) -> Response:
    services().db.write(admin.delete_project, reference)
    return no_content()


def _save(reference: str | None, status: int) -> Response:
    db = services().db
    project = db.write(admin.save_project, reference, body(ProjectDocument, admin.READ_ONLY))
    return reply(db.read(admin.describe_project, project), status)
