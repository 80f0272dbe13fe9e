"""The background loops of one manager process."""

import logging
from collections.abc import Callable

import gevent
from gevent.pool import Group

from manager.db import wake_feed
from manager.db.database import DatabaseUnavailable
from manager.db.wakeups import DISPATCH, runner_topic
from manager.dispatch.dispatcher import dispatch_round
from manager.dispatch.sweep import Sweeper
from manager.runners.commands import remove_old_synchronous, runners_with_offers
from manager.tasks.artifacts import remove_spent_relay_files
from manager.tasks.purge import purge_deleted_projects
from manager.web.services import Services

log = logging.getLogger(__name__)

_OFFER_CHECK_SECONDS = 2
_PAUSE_AFTER_FAILURE_SECONDS = 1


def start_loops(services: Services) -> Group:
    db = services.db
    sweeper = Sweeper(services)
    loops = Group()
    loops.spawn(_dispatch_forever, services)
    loops.spawn(_repeat, sweeper.interval_seconds, sweeper.sweep)
    loops.spawn(_repeat, sweeper.interval_seconds, lambda: _tidy(services))
    # Finds what a lost hint or a lost poll reply has left waiting.
    loops.spawn(_repeat, _OFFER_CHECK_SECONDS, lambda: db.wakeups.wake(map(runner_topic, db.read(runners_with_offers))))
    if db.dialect.shared_between_processes:
        loops.spawn(_repeat, wake_feed.INTERVAL_SECONDS, wake_feed.WakeFeed(db).poll)
    return loops


def _dispatch_forever(services: Services) -> None:
    config = services.config.agent
    with services.db.wakeups.subscribe(DISPATCH) as woken:
        while True:
            woken.clear()
            if _attempt(lambda: dispatch_round(services.db, config)):
                gevent.sleep(0)
            else:
                woken.wait(config.dispatch_interval_seconds)


def _tidy(services: Services) -> None:
    if services.db.dialect.shared_between_processes:
        services.db.write(wake_feed.remove_old_events)
    services.db.write(remove_old_synchronous)
    remove_spent_relay_files(services)
    purge_deleted_projects(services)
    for store in services.stores.values():
        store.remove_abandoned_uploads()


def _repeat(seconds: float, work: Callable[[], object]) -> None:
    while True:
        _attempt(work)
        gevent.sleep(seconds)


def _attempt(work: Callable[[], object]) -> object:
    try:
        return work()
    except DatabaseUnavailable as error:
        log.warning("The database is not available: %s", error.cause)
    except Exception:
        log.exception("A background round failed")
    gevent.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
    return None
