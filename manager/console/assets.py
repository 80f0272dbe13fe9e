"""Static files, under an address that changes with their content."""

import hashlib
import re
from functools import cache
from pathlib import Path

from flask import Blueprint, Response, abort, request

pages = Blueprint("console_assets", __name__)

_FOLDER = Path(__file__).with_name("static")
_MEDIA = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, bytes]:
    paths = sorted(path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}


@cache
def _version() -> str:
    """One for all files, so that the modules' relative imports carry it too."""
    return hashlib.sha256(repr(_files()).encode()).hexdigest()[:12]


@cache
def script_texts() -> list[str]:
    """What the scripts pass to `t`."""
    return sorted(set(re.findall(r'\bt\(\s*"([^"]+)"', b"".join(_files().values()).decode())))


def asset_url(name: str) -> str:
    return f"{request.script_root}/assets/{_version()}/{name}"


@pages.get("/assets/<version>/<path:name>")
def asset(version: str, name: str) -> Response:
    if name not in _files():
        abort(404)
    # During a rolling upgrade, another instance's page may ask. Our file must not be kept under its version.
    caching = "public, max-age=31536000, immutable" if version == _version() else "no-store"
    return Response(_files()[name], mimetype=_MEDIA[Path(name).suffix], headers={"Cache-Control": caching})
