"""One manager for test after test, because starting one costs more than most tests do."""

import copy
from contextlib import contextmanager


class ReusedManager:
    def __init__(self, new_site):
        self._new_site = new_site
        self._site = None

    @contextmanager
    def lend(self, folder):
        """A site with no enabled runner and no unfinished task. Earlier tests' rows remain, so ids are not 1."""
        if not self._site:
            self._site = self._new_site()
            try:
                self._site.start()
            except BaseException:
                self.close()
                raise
        site = copy.copy(self._site)
        site.folder, site.runners, site.ssh_hosts = folder, [], []
        folder.mkdir()
        is_reusable = False
        try:
            yield site
            site.close(keep_manager=True)
            is_reusable = _retire_runners(site)
        finally:
            if not is_reusable:
                self.close()

    def close(self):
        site, self._site = self._site, None
        if site:
            site.close()


def _retire_runners(site):
    """Says whether that leaves the manager with nothing to do."""
    if site.manager.process.poll() is not None:
        return False
    for runner in site.runners:
        if hasattr(runner, "id"):
            site.call("PUT", f"{runner.name}s/{runner.id}", {"enabled": False})
    return not any(site.call("GET", f"tasks?status={status}")["total"] for status in ("waiting", "queued", "running"))
