"""Reads YAML so that every value stays as it was typed.

Scalars come back as text, and the models that validate them make numbers and booleans where those
are expected. So `1.10`, `010` and `no` survive in a text field.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from shared.errors import UserError
from shared.units import MEGABYTE

MAX_BYTES = MEGABYTE
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES
_NULLS = ("", "~", "null", "Null", "NULL")
_QUOTE = "Indent with spaces, and put a value in quotes if it starts with one of *&!%@`[{ or contains ': '."


def parse_documents(content: bytes, origin: str) -> list[Any]:
    if len(content) > MAX_BYTES:
        raise UserError(f"{origin} is larger than the limit of {MAX_BYTES // MEGABYTE} MB.")
    try:
        return _Builder(yaml.parse(content, yaml.CSafeLoader)).documents()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{origin}{line}: {error.problem}. {error.note or _QUOTE}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None


def read_documents(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return parse_documents(file.read(MAX_BYTES + 1), str(path))


def _mistake(event: Any, problem: str, fix: str = _QUOTE) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark, note=fix)


class _Builder:
    """Works on the parser's events, the only place where the `!` of `run: ! grep x` can still be seen."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        # A few aliases can stand for billions of values, so each anchor remembers its size.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [document for _ in starts if (document := self._build(next(self._events), 0)) is not None]

    def _build(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _mistake(event, f"*{event.anchor} refers to no finished anchor")
            value, values, characters = self._anchors[event.anchor]
            self._count(event, values, characters)
            return value
        if event.tag:
            raise _mistake(event, "YAML reads the ! here as a tag, and would drop it")
        if depth > MAX_DEPTH:
            raise _mistake(event, f"values are nested more than {MAX_DEPTH} levels deep", "Flatten them.")
        values, characters = self._values, self._characters
        self._count(event, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.MappingStartEvent):
            value = self._build_mapping(depth + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._build(item, depth + 1) for item in self._members()]
        else:
            value = None if not event.style and event.value in _NULLS else event.value
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values, self._characters - characters
        return value

    def _count(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_EXPANDED_CHARACTERS // MEGABYTE} MB"
            raise _mistake(event, f"the file expands to more than {limits}", "Split it.")

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key in self._members():
            if not isinstance(key, yaml.ScalarEvent):
                raise _mistake(key, "a key must be plain text")
            value = self._build(next(self._events), depth)
            if key.value == "<<" and not key.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _mistake(key, "<< takes a mapping or a list of mappings", "Write <<: *name.")
                    inherited = source | inherited
            elif key.value in own:
                raise _mistake(key, f"the key {key.value!r} appears twice", "Keep one.")
            else:
                own[key.value] = value
        return inherited | own
