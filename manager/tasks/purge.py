"""Removes the history of deleted projects, in transactions too small to hold anyone up."""

from contextlib import suppress

import gevent

from manager.db.session import Transaction
from manager.projects.store import deleted_project_ids, erase_project
from manager.storage.errors import StorageUnavailable
from manager.tasks import logs, store
from manager.web.services import Services

_CASES_AT_ONCE = 1000


def purge_deleted_projects(services: Services) -> None:
    db = services.db
    with suppress(StorageUnavailable):  # a later round goes on
        for project_id in db.read(deleted_project_ids):
            while task_ids := db.read(store.oldest_task_ids, project_id, 100):
                for task_id in task_ids:
                    purge_task(services, task_id)
            db.write(erase_project, project_id)


def purge_task(services: Services, task_id: int) -> None:
    """The row goes last, so an interrupted purge is found and finished later."""
    for file_store in services.stores.values():
        file_store.delete(str(task_id))
    while services.db.write(_erase_some, task_id):
        gevent.sleep(0)


def _erase_some(tx: Transaction, task_id: int) -> bool:
    """False once the task is gone. A small one takes a single transaction."""
    logs.erase_some(tx, task_id)
    cases = tx.column("SELECT seq FROM test_case WHERE task_id = ? ORDER BY seq LIMIT ?", task_id, _CASES_AT_ONCE)
    if len(cases) == _CASES_AT_ONCE:
        tx.execute("DELETE FROM test_case WHERE task_id = ? AND seq <= ?", task_id, cases[-1])
        return True
    if tx.value("SELECT 1 FROM task_log WHERE task_id = ? LIMIT 1", task_id):
        return True
    store.erase_task(tx, task_id)
    return False
