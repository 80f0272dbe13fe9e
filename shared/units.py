"""Sizes and durations, as people read them."""

KILOBYTE = 1024
MEGABYTE = 1024 * KILOBYTE


def format_bytes(count: float) -> str:
    if count < KILOBYTE:
        return f"{count:.0f} B"
    for unit in ("KB", "MB"):
        count /= KILOBYTE
        if count < KILOBYTE:
            return f"{count:.1f} {unit}"
    return f"{count / KILOBYTE:.2f} GB"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds // 60:.0f} min {int(seconds % 60)} s"
