"""What a person with only the address sees."""

from flask import Flask, Response

from manager.routes.declare import Routes
from shared.version import VERSION


def add_console(app: Flask) -> list[Routes]:
    """Returns the API routes that come with the console."""

    @app.get("/")
    def front_door() -> Response:
        text = f"cicd manager {VERSION}\nSign in with `cicd login --url <this address>`. The API is under /api/.\n"
        return Response(text, mimetype="text/plain")

    return []
