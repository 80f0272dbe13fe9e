"""Removes the history of deleted projects, in transactions too small to hold anyone up."""

from contextlib import suppress

import gevent

from manager.projects.store import deleted_project_ids, erase_project
from manager.storage.errors import StorageUnavailable
from manager.tasks import logs, store
from manager.web.services import Services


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
    while services.db.write(logs.erase_some, task_id):
        gevent.sleep(0)
    services.db.write(store.erase_task, task_id)
