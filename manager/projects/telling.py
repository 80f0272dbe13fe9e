"""The parts of a project document that say who is told of its tasks."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shared.config import HttpUrl
from shared.models import Document, Reference, Word

Event = Literal["started", "success", "failed", "recovered", "canceled", "waiting"]


class Notify(Document):
    channel: Reference
    events: Annotated[list[Event], Field(min_length=1, max_length=6)] = ["failed", "recovered"]


def _check_repo(repo: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", repo, re.ASCII) or {".", ".."} & set(repo.split("/")):
        raise ValueError("must be the repository's path at its host, such as team/shop")
    return repo


class CommitStatus(Document):
    provider: Literal["github", "gitlab", "gitea"]
    url: HttpUrl
    repo: Annotated[Word, AfterValidator(_check_repo)]
    credential: Reference
