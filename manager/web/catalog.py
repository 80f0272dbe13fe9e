"""The five routes that every catalog has."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response

from manager.db.references import Catalog
from manager.db.session import Reader, Record, Transaction
from manager.web.inputs import Page, json_body, query
from manager.web.replies import listing, no_content, reply
from manager.web.services import services
from shared.validation import Model, validate

_READ_ONLY = ("id", "createdAt", "updatedAt")


def add_catalog_routes(
    blueprint: Blueprint,
    catalog: Catalog[Record],
    model: type[Model],
    save: Callable[[Transaction, Record | None, Model], Record],
    describe: Callable[[Reader, Record], dict[str, Any]],
    read_only: tuple[str, ...] = (),
) -> None:
    """A PUT changes the fields that it has, and keeps the rest."""
    path = f"/{catalog.noun}s"

    def write(tx: Transaction, reference: str | None, fields: dict[str, Any]) -> dict[str, Any]:
        stored = None if reference is None else catalog.get(tx, reference, lock=True)
        fields = describe(tx, stored) | fields if stored else fields
        document = validate(model, {key: value for key, value in fields.items() if key not in _READ_ONLY + read_only})
        return describe(tx, save(tx, stored, document))

    @blueprint.get(path)
    def list_all() -> Response:
        page = query(Page)

        def read(db: Reader) -> Response:
            records, total = catalog.page(db, page.limit, page.offset)
            return listing([describe(db, record) for record in records], total)

        return services().db.read(read)

    @blueprint.post(path)
    def create() -> Response:
        return reply(services().db.write(write, None, json_body()), 201)

    @blueprint.get(f"{path}/<reference>")
    def get(reference: str) -> Response:
        return reply(services().db.read(lambda db: describe(db, catalog.get(db, reference))))

    @blueprint.put(f"{path}/<reference>")
    def change(reference: str) -> Response:
        return reply(services().db.write(write, reference, json_body()))

    @blueprint.delete(f"{path}/<reference>")
    def delete(reference: str) -> Response:
        services().db.write(catalog.delete, reference)
        return no_content()
