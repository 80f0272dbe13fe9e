"""An object is referred to by its id or by its name. A name is never only digits."""

from shared.models import MAX_ID


def matching(reference: str | int) -> tuple[str, str | int]:
    """A condition with one placeholder, and its value."""
    text = str(reference)
    if text.isdecimal() and len(text) <= len(str(MAX_ID)):
        return "id = ?", int(text)
    return "name = ?", text
