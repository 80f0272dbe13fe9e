"""Two instances of two workers each, on one database and one bucket, behind the nginx config that we ship."""

import itertools
import re
import signal
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.support.nginx import shipped_nginx
from tests.support.parts import free_port, wait_for
from tests.support.site import Program, Site, is_alive

WORKERS = 2


class Instance(Program):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.config['server']['port']}"

    def workers(self):
        """Those that are up, and not yet those that are still loading the app."""
        found = []
        for pid in sorted(set(re.findall(r"-(\d+) The role of", self.output()))):
            with suppress(psutil.NoSuchProcess):
                if (worker := psutil.Process(int(pid))).ppid() == self.process.pid and is_alive(worker.pid):
                    found.append(worker)
        return found

    def is_whole(self):
        assert self.process.poll() is None, self.output()
        return len(self.workers()) == WORKERS

    def terms(self):
        """(epoch, holder, pid) for each time that one of its workers became the leader."""
        found = re.findall(r"-(\d+) The role of (\S+) is now leader in epoch (\d+)", self.output())
        return [(int(epoch), holder, int(pid)) for pid, holder, epoch in found]


class Cluster(Site):
    """`url` is nginx's. `via` reaches one instance directly."""

    def __init__(self, folder, database, storage, lease=30, ids=("a", "b"), **agent_settings):
        self.database, self.database_url = database, database.new_database()
        super().__init__(folder, self.database_url, WORKERS, **agent_settings)
        self.lease_seconds = lease
        self.instances = []
        for number, instance_id in enumerate(ids, 1):
            server = {"port": free_port(), "workers": WORKERS, "trustedProxies": 1}
            own = {"server": server, "storage": storage, "cluster": {"leaseSeconds": lease, "instanceId": instance_id}}
            config = self.manager.config | own
            self.instances.append(Instance("manager", folder / f"instance-{number}", config, self.manager.env))
        self._stack = ExitStack()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start_manager(self):
        ports = [instance.config["server"]["port"] for instance in self.instances]
        front = self._stack.enter_context(shipped_nginx(self.folder / "nginx", ports, "/ci"))
        self.url, self.http.verify = front.url, front.certificate
        self.start_instances(*self.instances)

    def start_instances(self, *instances):
        for instance in instances:
            instance.start()
        for instance in instances:
            wait_for(instance.is_whole, f"the workers of {instance.folder.name}", 120)

    def close(self):
        self._stack.close()
        self.runners += self.instances  # so that they are ended, and their logs checked
        super().close()

    def add_runner(self, kind, server=None, **settings):
        runner = super().add_runner(kind, start=False, **settings)
        runner.config["server"] |= {"caFile": self.http.verify} | (server or {})
        return self.start_runner(runner)

    def via(self, instance, method, path, body=None):
        """On a connection of its own, so that any worker may answer."""
        headers = {"Authorization": f"Bearer {self.token}", "Connection": "close"}
        return self.http.request(method, f"{instance.url}/api/{path}", json=body, headers=headers, timeout=90)

    def sql(self, statement):
        return self.database.execute(statement.replace("{db}", self.database_url.rpartition("/")[2]))

    def lease(self):
        """(epoch, holder), unless the lease has been given up."""
        return next(iter(self.sql("SELECT epoch, holder FROM {db}.cluster_leader WHERE expire_at > 0")), None)

    def leader(self):
        """The instance and the worker that lead, once there are such."""

        def find():
            lease = self.lease()
            for instance in self.instances:
                for *term, pid in instance.terms():
                    with suppress(psutil.Error):
                        if tuple(term) == lease and (worker := psutil.Process(pid)) in instance.workers():
                            return instance, worker
            return None

        return wait_for(find, "a leader")

    def wait_until_connected(self):
        """Until every worker has found the database again, which it shows by taking its lock."""
        for instance in self.instances:
            for worker in instance.workers():
                origin = re.search(rf"-{worker.pid} The role of \S+-(\w+) is", instance.output())[1]
                sql = f"SELECT IS_USED_LOCK(SHA2('{{db}}:cicd:alive:{origin}', 256))"
                wait_for(lambda sql=sql: self.sql(sql)[0][0], f"worker {worker.pid} to connect")

    def wait_for_new_leader(self, old_lease):
        wait_for(lambda: (lease := self.lease()) and lease[1] != old_lease[1], "another leader")

    def follow(self, task):
        """The lines of a live log, reconnecting as a client does. A refused reconnection is an error."""
        last_id = "0"
        while True:
            events = self.events(task, **{"Last-Event-ID": last_id})
            for name, event_id, data in itertools.chain([next(events)], events):
                if name == "end":
                    return
                if name == "log":
                    last_id = event_id
                    yield from data["items"]


@contextmanager
def frozen(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)
