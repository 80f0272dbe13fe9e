"""What may be given to git as a URL, a ref or a commit."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from shared.models import Document, Line, Word

_SCP_LIKE = re.compile(r"(?:\w[\w.+-]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\]):(?!//|:|-)\S.*")
# The rules of `git check-ref-format`, plus a start that git would read as an option or a forced refspec.
_BAD_REF = re.compile(r"^[-+/.]|[ ~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$")


def _check_url(url: str) -> str:
    if _SCP_LIKE.fullmatch(url):
        return url
    if url.startswith("/"):
        raise ValueError(f"is a plain path; write file://{url}")
    try:
        parts = urlsplit(url)
        remote = (
            parts.scheme in ("ssh", "http", "https") and re.match(r"[\w:]", parts.hostname or "") and parts.port != 0
        )
    except ValueError:
        remote = False
    if not remote and not url.startswith("file:///"):
        raise ValueError("must be a Git URL: git@host:path, ssh://…, https://…, http://… or file:///…")
    if remote and parts.password is not None:
        raise ValueError("must not hold a password, which would show in logs and in the API; use an SSH URL")
    return url


def _check_ref(ref: str) -> str:
    if not ref or _BAD_REF.search(ref):
        raise ValueError("is not a name that Git allows for a branch or tag; write it like main or refs/tags/v1.2")
    return ref


def _check_commit(commit: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{7,64}", commit):
        raise ValueError("must be a commit id of 7 to 64 hex digits; a branch or tag goes in `ref`")
    return commit.lower()


GitRef = Annotated[Word, AfterValidator(_check_ref)]
CommitId = Annotated[Word, AfterValidator(_check_commit)]


class GitSource(Document):
    url: Annotated[Line, AfterValidator(_check_url)]
    branch: GitRef | None = None
    cache: bool = True
    depth: int | None = Field(default=None, ge=0, le=1_000_000)
