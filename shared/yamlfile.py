"""Reads YAML so that every value stays as it was typed.

Scalars come back as text, and the models that validate them make numbers and booleans where those
are expected. So `1.10`, `010` and `no` survive in a text field.
"""

from pathlib import Path
from typing import Any

import yaml

from shared.errors import UserError
from shared.units import MEGABYTE

MAX_BYTES = MEGABYTE
MAX_DEPTH = 32
MAX_VALUES = 100_000
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def parse_documents(content: bytes, origin: str) -> list[Any]:
    if len(content) > MAX_BYTES:
        raise UserError(f"{origin} is larger than the limit of {MAX_BYTES // MEGABYTE} MB.")
    try:
        builder = _Builder()
        documents = [builder.build(node) for node in yaml.compose_all(content, yaml.SafeLoader)]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise UserError(f"{origin}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{origin} is nested more than {MAX_DEPTH} levels deep.") from None
    return [document for document in documents if document is not None]


def read_documents(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return parse_documents(file.read(MAX_BYTES + 1), str(path))


def _mistake(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


class _Builder:
    """Counts what it builds, since a few aliases can expand to billions of values."""

    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _mistake(node, f"the file expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise _mistake(node, f"values are nested more than {MAX_DEPTH} levels deep")
        if node.tag.startswith("!"):
            raise _mistake(node, f"YAML reads {node.tag} as a tag; put a value that starts with ! in quotes")
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return None if node.tag == _NULL else node.value

    def _build_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _mistake(key, "a key must be plain text; put a value that starts with { or [ in quotes")
            built = self.build(value, depth)
            if key.tag == _MERGE:
                for source in built if isinstance(built, list) else [built]:
                    if not isinstance(source, dict):
                        raise _mistake(key, "<< takes a mapping or a list of mappings")
                    inherited = source | inherited
            elif key.value in own:
                raise _mistake(key, f"the key {key.value!r} appears twice; keep one")
            else:
                own[key.value] = built
        return inherited | own
