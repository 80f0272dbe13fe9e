"""What differs between two documents, field by field. It knows no key but `name`, which tells list items apart."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from manager.client.connection import Json
from shared.yamlfile import format_documents

_CONTEXT_LINES = 2


def differences(old: Any, new: Any, field: str = "") -> Iterator[Json]:
    """Each is `{field, old, new}`, with None on the side that lacks the field."""
    if old == new:
        return
    both = [value for value in (old, new) if value is not None]
    is_whole_item = len(both) == 1 and field.endswith("]")
    if any(both) and not is_whole_item and all(isinstance(value, dict) for value in both):
        old, new = old or {}, new or {}
        for key in new | old:
            yield from differences(old.get(key), new.get(key), f"{field}.{key}" if field else key)
    elif any(both) and all(isinstance(value, list) for value in both):
        yield from _list_differences(old or [], new or [], field)
    else:
        yield {"field": field, "old": old, "new": new}


def _list_differences(old: list[Any], new: list[Any], field: str) -> Iterator[Json]:
    """Items are lined up first, so that one new step does not look like a change to all that follow."""
    matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)))
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for before, after in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            yield from differences(
                None if before is None else old[before],
                None if after is None else new[after],
                f"{field}[{before if after is None else after}]",
            )


def _identity(item: Any) -> str:
    return json.dumps(item.get("name", item) if isinstance(item, dict) else item, sort_keys=True)


def describe(difference: Json) -> Iterator[str]:
    """Lines of YAML that start with `-`, `+` or a space. Of a script, only those near a change."""
    old, new = (
        [] if difference[side] is None else _yaml_lines({difference["field"]: difference[side]})
        for side in ("old", "new")
    )
    for position, group in enumerate(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)):
        skipped = group[0][1]
        if skipped and not position:
            yield f"  {old[0]}"  # the field's name
        if skipped > 1 or position:
            yield "    …"
        for change, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if change == 'equal' else '-'} {line}" for line in old[old_start:old_end])
            if change != "equal":
                yield from (f"+ {line}" for line in new[new_start:new_end])


def _yaml_lines(value: Json) -> list[str]:
    return format_documents([value]).removesuffix("\n").removesuffix("\n...").split("\n")
