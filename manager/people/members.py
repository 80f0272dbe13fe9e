"""Who has a role in a project."""

from typing_extensions import TypedDict

from manager.auth.access import Access, Role
from manager.auth.store import User, get_user
from manager.db.session import Reader, Transaction
from manager.routes.changes import change
from manager.routes.declare import Listing, Routes, listing
from manager.web.inputs import Page
from manager.web.services import services
from shared.models import Document

routes = Routes("members", "/api/projects/<project>/members")


class Grant(Document):
    role: Role


class MemberView(TypedDict):
    userId: int
    username: str
    role: Role


@routes.get("", Access.VIEWER)
def list_members(project: str, query: Page) -> Listing[MemberView]:
    """List the project's members. Admins need no role, and are not listed."""
    source = "FROM project_member JOIN app_user ON id = user_id WHERE project_id = ?"

    def read(db: Reader) -> Listing[MemberView]:
        sql = f"SELECT id, username, role {source} ORDER BY username LIMIT ? OFFSET ?"
        rows = db.rows(sql, int(project), query.limit, query.offset)
        members = [MemberView(userId=row["id"], username=row["username"], role=row["role"]) for row in rows]
        return listing(members, db.value(f"SELECT COUNT(*) {source}", int(project)))

    return services().db.read(read)


@routes.put("/<user_id>", Access.ADMIN)
def grant_role(project: str, user_id: str, body: Grant) -> MemberView:
    """Give a user a role in the project, in place of any other."""

    def grant(tx: Transaction) -> MemberView:
        user = _revoke(tx, project, user_id)
        tx.insert("project_member", user_id=user.id, project_id=int(project), role=body.role)
        return {"userId": user.id, "username": user.username, "role": body.role}

    return change(grant)


@routes.delete("/<user_id>", Access.ADMIN)
def revoke_role(project: str, user_id: str) -> None:
    """Take a user's role away. Their open streams end too."""
    change(_revoke, project, user_id)


def _revoke(tx: Transaction, project: str, reference: str) -> User:
    user = get_user(tx, reference, lock=True)
    tx.execute("DELETE FROM project_member WHERE user_id = ? AND project_id = ?", user.id, int(project))
    return user
