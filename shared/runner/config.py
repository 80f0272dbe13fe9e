"""The config keys that agent and node have in common."""

import re
import socket
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from shared.config import ConfigPath, HttpUrl, LogConfig, OptionalPath, Section, section
from shared.models import Labels, Line, Seconds, Word

VARIABLES = {"CICD_TOKEN": ("server", "token")}


def _check_token(token: str) -> str:
    if not token:
        raise ValueError("is required; paste the token shown when the runner was created, or set CICD_TOKEN")
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("has spaces or characters that no token has; paste it again")
    return token


def _check_exists(path: Path | None) -> Path | None:
    if path and not path.is_file():
        raise ValueError(f"{path} is not a file")
    return path


class ServerConfig(Section):
    url: HttpUrl = "http://127.0.0.1:9866"
    token: Annotated[Line, AfterValidator(_check_token)] = Field(default="", repr=False)
    insecure_skip_verify: bool = False
    ca_file: Annotated[OptionalPath, AfterValidator(_check_exists)] = None
    timeout_seconds: Seconds = 30


class RunnerSettings(Section):
    name: Word = Field(default_factory=socket.gethostname)
    ip: Word = ""
    labels: Labels = []
    heartbeat_seconds: Seconds = 10
    work_dir: ConfigPath = Path("work")


class RunnerConfig(Section):
    server: ServerConfig = section()
    log: LogConfig = section()
