"""Times and refs as pages show them."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from manager.console.visitor import say


def now_ms() -> int:
    return int(time.time() * 1000)


def to_ms(rfc3339: str) -> int:
    return round(datetime.fromisoformat(rfc3339.replace("Z", "+00:00")).timestamp() * 1000)


def elapsed(task: Mapping[str, Any]) -> int | None:
    if not task["startedAt"]:
        return None
    return max(0, (to_ms(task["finishedAt"]) if task["finishedAt"] else now_ms()) - to_ms(task["startedAt"]))


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    if minutes >= 60:
        return say("{hours}h {minutes}m", hours=minutes // 60, minutes=minutes % 60)
    if minutes and not seconds:
        return say("{minutes}m", minutes=minutes)
    if minutes:
        return say("{minutes}m {seconds}s", minutes=minutes, seconds=seconds)
    return say("{seconds}s", seconds=f"{max(0.1, milliseconds / 1000):.1f}" if milliseconds < 9950 else seconds)


def short_ref(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/tags/").removeprefix("refs/")
