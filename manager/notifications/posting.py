"""A JSON POST to an address that an admin gave."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import responses
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from pydantic_core import from_json
from urllib3.exceptions import HTTPError

from manager.notifications import attempts
from manager.notifications.attempts import Outcome
from shared.http import open_session, root_cause

# Its debug lines, and its warning about a reply with malformed headers, name the whole URL.
logging.getLogger("urllib3").setLevel(logging.ERROR)

_LONGEST_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def fields(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            parsed = from_json(self.body)
        except ValueError:
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def refusal(self, service: str, detail: object = None, is_temporary: bool = False) -> Outcome:
        message = f"{service} answered {self.status} {responses.get(self.status, '')}".strip()
        if 300 <= self.status < 400:
            detail = "a redirect is not followed, so give the address that it leads to"
        asked = self.headers.get("Retry-After", "").strip()
        return Outcome(
            ok=False,
            message=f"{message}: {detail}" if detail else f"{message}.",
            is_temporary=is_temporary or self.status in (408, 429) or self.status >= 500,
            wait_seconds=min(int(asked[:9]), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else 0,
        )


def encode(body: dict[str, Any]) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def post(url: str, body: bytes, judge: Callable[[Reply], Outcome], headers: Mapping[str, str] = {}) -> Outcome:
    all_headers = {"Content-Type": "application/json; charset=utf-8", "Accept-Encoding": "identity", **headers}
    with open_session(url) as session:
        try:
            request = session.prepare_request(requests.Request("POST", url, all_headers, data=body))
            # The session would read all of a redirect's body, even when told not to follow it.
            response = session.get_adapter(url).send(
                request,
                stream=True,
                timeout=2 * attempts.DEADLINE_SECONDS,
                verify=session.verify or True,
                proxies=session.proxies,
            )
            with closing(response):
                reply = Reply(response.status_code, response.headers, response.raw.read(attempts.MAX_REPLY_BYTES))
        except ValueError:
            return Outcome(False, "The URL, or that of the proxy, is not a usable address.")
        except (OSError, HTTPError) as error:
            return Outcome(False, f"The connection failed: {root_cause(error)}", is_temporary=True)
    return judge(reply)


def secret_parts(url: str) -> list[str]:
    """What of a robot's URL must not be shown, also where a reply quotes only a piece."""
    parts = urlsplit(url)
    pieces = [parts.path, parts.query, *(pair.partition("=")[2] for pair in parts.query.split("&"))]
    pieces += [segment for segment in parts.path.split("/") if len(segment) >= 8]
    return [*pieces, *map(unquote, pieces)]
