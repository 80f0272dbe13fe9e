"""Sign-in tokens: stateless JWTs that a password change ends."""

import time

import jwt

from manager.auth import store
from manager.auth.store import User
from manager.db.database import Database
from manager.errors import ApiError

LIFETIME_SECONDS = 7 * 86_400
_HOW = "Sign in with `cicd login` or POST /api/auth/login, and send `Authorization: Bearer <token>`."


def issue_token(user: User, secret: str) -> str:
    claims = {"sub": str(user.id), "ver": user.token_version, "exp": int(time.time()) + LIFETIME_SECONDS}
    return jwt.encode(claims, secret, algorithm="HS256")


def user_of(db: Database, authorization: str, secret: str) -> User:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise ApiError(401, "unauthorized", f"This call needs a token. {_HOW}")
    try:
        claims = jwt.decode(token.strip(), secret, algorithms=["HS256"], options={"require": ["sub", "exp"]})
    except jwt.ExpiredSignatureError:
        raise ApiError(401, "token_expired", f"The token has expired. {_HOW}") from None
    except jwt.InvalidTokenError:
        raise ApiError(401, "unauthorized", f"The token was not issued by this manager. {_HOW}") from None
    user = db.read(store.find_user, int(claims["sub"]))
    if not user or not user.enabled or user.token_version != claims.get("ver"):
        raise ApiError(401, "token_expired", f"The token ended when its user was changed. {_HOW}")
    return user
