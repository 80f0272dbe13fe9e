"""Reads a request's body and query into models."""

from collections.abc import Iterator
from typing import Any

import gevent
from flask import request
from gunicorn.http.errors import ParseException
from pydantic import Field
from pydantic_core import from_json
from werkzeug.exceptions import ClientDisconnected
from werkzeug.routing import IntegerConverter

from manager.errors import ApiError
from shared.models import Count, Document
from shared.units import MEGABYTE, format_bytes
from shared.validation import Model, validate

MAX_JSON_BYTES = MEGABYTE


class IdConverter(IntegerConverter):
    regex = r"[0-9]{1,15}"


class Page(Document):
    limit: int = Field(default=100, ge=1, le=1000)
    offset: Count = 0


def body_blocks(max_bytes: int, advice: str) -> Iterator[bytes]:
    """The whole body or an error: to the server, a connection that breaks off looks like the body's end."""
    too_large = ApiError(
        413, "too_large", f"The request is larger than the limit of {format_bytes(max_bytes)}. {advice}"
    )
    expected = request.content_length
    if expected and expected > max_bytes:
        raise too_large
    received = 0
    try:
        while block := request.stream.read(MEGABYTE):
            received += len(block)
            if received > max_bytes:
                raise too_large
            yield block
            if received == expected:
                return
            gevent.sleep(0)  # a fast sender would otherwise hold the whole worker
        if expected is None or received == expected:
            return
    except (OSError, ParseException, ClientDisconnected):
        pass
    raise ApiError(400, "body_incomplete", f"The request broke off after {received:,} bytes. Send it again.")


def json_body() -> dict[str, Any]:
    return parse_object(b"".join(body_blocks(MAX_JSON_BYTES, "Send less at once.")))


def parse_object(data: bytes) -> dict[str, Any]:
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        parsed = from_json(data, allow_inf_nan=False) if data.strip() else {}
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise ApiError(400, "invalid_json", 'The body must be a JSON object, such as {"name": "shop"}.')
    return parsed


def body(model: type[Model]) -> Model:
    return validate(model, json_body())


def query(model: type[Model]) -> Model:
    return validate(model, {key: value for key, value in request.args.items() if value})
