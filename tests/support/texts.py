"""Text that YAML, shells and terminals tend to get wrong."""

from hypothesis import strategies as st

_PIECES = [
    *["1.10", "010", "0x1F", "1e3", "1_000", "12:30", "2024-01-01", ".inf", "on", "No", "y", "true", "null", "~", ""],
    *["<<", "=", "---", "...", "- ", "? ", ": ", " #", "|", ">", "!", "&a", "*a", "%", "@", "`", "'", '"', "\\", "$"],
    *["[", "]", "{", "}", ",", " ", "  ", "\t", "\n", "\n\n", " \n", "\n ", "\r", "\r\n", "\x1b[31m", "\x7f", "\x85"],
    *["\xa0", "\u2028", "\u202e", "\u3000", "\ufeff", "商店", "😀", "echo a", "x" * 130],
]
_CHARACTERS = (st.integers(1, 0xFF) | st.integers(1, 0xD7FF) | st.integers(0xE000, 0x10FFFF)).map(chr)

hostile_text = st.lists(st.sampled_from(_PIECES) | _CHARACTERS, max_size=6).map("".join)
