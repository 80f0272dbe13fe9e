"""Hides secrets in a stream of bytes, wherever its writes are cut. It runs before lines are split or cut."""

import base64
import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = b"***"
# A shorter piece of a secret, such as the line `{` of a JSON key, would hide text that is no secret.
_MIN_PIECE_BYTES = 8


def forms_of(secrets: Iterable[str]) -> list[bytes]:
    """Each secret, and what programs commonly make of it."""
    forms = set()
    for secret in secrets:
        whole = secret.strip().replace("\r\n", "\n")
        forms |= {whole.encode(), whole.replace("\n", "\r\n").encode()}
        pieces = [line.strip().encode() for line in whole.splitlines()]
        spellings = [json.dumps(whole, ensure_ascii=escaped)[1:-1] for escaped in (True, False)]
        spellings += [quote(whole, safe=""), quote(whole, safe="!'()*"), quote_plus(whole), " ".join(whole.split())]
        spellings += [whole.replace("'", escape) for escape in ("'\\''", "'\"'\"'")]  # as shells trace it
        pieces += [text.encode() for text in spellings] + _in_base64(whole.encode())
        forms |= {piece for piece in pieces if len(piece) >= _MIN_PIECE_BYTES}
    return sorted(forms - {b""})


def _in_base64(secret: bytes) -> list[bytes]:
    """For each of the three alignments, the characters that depend on the secret alone; and its wrapped lines."""
    forms = [
        base64.b64encode(bytes(shift) + secret)[(shift * 8 + 5) // 6 : (shift + len(secret)) * 8 // 6]
        for shift in range(3)
    ]
    return forms + [forms[0][start : start + width] for width in (64, 76) for start in range(0, len(forms[0]), width)]


class Masker:
    """Bytes that might begin a secret are held until the next write settles it. Touching matches merge."""

    def __init__(self, forms: list[bytes]) -> None:
        self._forms = forms
        self._held = b""
        # Where, in the held bytes, the last mask that went out ends; -1 if it ended before them.
        self._masked_until = -1

    def feed(self, data: bytes, final: bool = False) -> bytes:
        if not self._forms:
            return data
        data = self._held + data
        settled = len(data) if final else min(_undecided_from(data, form) for form in self._forms)
        output = []
        end = self._masked_until
        for start, stop in sorted(self._matches(data, settled)):
            if start > end:
                output += [data[max(end, 0) : start], MASK]
            end = max(end, stop)
        output.append(data[max(end, 0) : settled])
        self._held = data[settled:]
        self._masked_until = max(end - settled, -1)
        return b"".join(output)

    def _matches(self, data: bytes, before: int) -> Iterable[tuple[int, int]]:
        for form in self._forms:
            start = data.find(form)
            while 0 <= start < before:
                yield start, start + len(form)
                start = data.find(form, start + 1)


def _undecided_from(data: bytes, form: bytes) -> int:
    """Where the longest ending of the data starts that more data could complete to the form."""
    view = memoryview(data)
    start = data.find(form[:1], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(view[start:]):
        start = data.find(form[:1], start + 1)
    return start if start >= 0 else len(data)


def mask_text(text: str, forms: list[bytes]) -> str:
    return Masker(forms).feed(text.encode(errors="backslashreplace"), final=True).decode(errors="replace")
