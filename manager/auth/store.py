from dataclasses import dataclass

from manager.db.session import NOW, Reader, Transaction, columns


@dataclass(frozen=True)
class User:
    id: int
    username: str
    password_hash: str
    admin: int
    enabled: int
    token_version: int


_SELECT = f"SELECT {columns(User)} FROM app_user"


def find_user(db: Reader, user_id: int) -> User | None:
    return db.record(User, f"{_SELECT} WHERE id = ?", user_id)


def find_user_by_name(db: Reader, username: str) -> User | None:
    return db.record(User, f"{_SELECT} WHERE username = ?", username)


def has_users(db: Reader) -> bool:
    return db.value("SELECT id FROM app_user LIMIT 1") is not None


def insert_admin(tx: Transaction, username: str, password_hash: str) -> None:
    tx.insert("app_user", username=username, password_hash=password_hash, admin=1, created_at=NOW)


def change_password(tx: Transaction, username: str, password_hash: str) -> bool:
    sql = "UPDATE app_user SET password_hash = ?, token_version = token_version + 1 WHERE username = ?"
    return tx.execute(sql, password_hash, username) == 1
