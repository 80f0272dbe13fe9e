"""Blocking calls that would otherwise hold every request of the worker."""

from collections.abc import Callable
from typing import TypeVar

import gevent

Result = TypeVar("Result")


def in_thread(work: Callable[[], Result]) -> Result:
    def attempt() -> tuple[Result] | Exception:
        try:
            return (work(),)
        except Exception as error:
            return error  # raised in the thread, gevent would print it too

    outcome = gevent.get_hub().threadpool.apply(attempt)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
