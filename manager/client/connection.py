"""Calls the manager's API."""

from typing import Any
from urllib.parse import quote

import requests

from shared.errors import UserError
from shared.http import describe_failure, error_of, open_session

_TIMEOUT_SECONDS = (10, 60)


class Unreachable(UserError):
    """The manager is down or restarting. The same call may work later."""


class Rejected(UserError):
    def __init__(self, response: requests.Response) -> None:
        self.code, message = error_of(response)
        self.fields: dict[str, str] = response.json()["error"].get("fields", {}) if self.code else {}
        super().__init__(message)


def segment(name: object) -> str:
    return quote(str(name), safe="", errors="replace")


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.strip().rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise UserError(f"The manager's address {url!r} must start with http:// or https://.")
        try:
            self._http = open_session(self.url)
        except ValueError as error:
            raise UserError(f"The manager's address {url!r} is not a URL: {error}.") from None
        if token:
            if not (token.isascii() and token.isprintable()):
                raise UserError("The token has characters that no token has. Copy it again, or run `cicd login`.")
            self._http.headers["Authorization"] = f"Bearer {token}"

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        response = self.request(method, path, json=body, params=query)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise UserError(f"{self.url} did not answer as a manager does. Check the address.") from None

    def find(self, path: str) -> Any:
        try:
            return self.call("GET", path)
        except Rejected as rejection:
            if rejection.code == "not_found":
                return None
            raise

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            response = self._http.request(
                method, f"{self.url}/api/{path}", timeout=_TIMEOUT_SECONDS, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            raise Unreachable(f"{describe_failure(self.url, error)}. Check that it runs, and the address.") from None
        if response.status_code in (502, 503, 504):
            raise Unreachable(error_of(response)[1])
        if response.status_code >= 300:
            raise Rejected(response)
        return response
