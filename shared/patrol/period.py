"""The threshold is configured. The period, and what counts as fresh, follow from it."""

import math
from typing import Literal

DEFAULT_STALE_SECONDS = 300
Freshness = Literal["fresh", "stale", "missing"]

_PERIODS = [seconds for seconds in range(3600, 0, -1) if 3600 % seconds == 0]


def period_for(stale_seconds: float) -> int:
    """The longest that divides an hour, and leaves one missed round fresh and two stale."""
    for period in _PERIODS:
        if 11 * period <= 5 * stale_seconds <= 15 * period:
            return period
    accepted = [end for period in _PERIODS for end in (math.ceil(11 * period / 5), 3 * period)]
    nearest = min(accepted, key=lambda end: abs(end - stale_seconds))
    raise ValueError(f"must be 2.2 to 3 times a whole number of seconds that divides an hour; the nearest is {nearest}")


def freshness(age_seconds: float | None, stale_seconds: float) -> Freshness:
    """A heartbeat from far in the future proves as little as an old one."""
    if age_seconds is None:
        return "missing"
    return "fresh" if abs(age_seconds) < stale_seconds else "stale"
