"""A daemon that is stopped, killed and started again on one state folder."""

import re

from api import Client, Session, describe, to_array
from certificates import ANONYMOUS
from programs import Daemon


class Restartable:
    """`client` is a new connection after each start."""

    def __init__(self, folder, *flags):
        self.folder, self.flags = folder, flags
        self.state = folder / "state"
        self.start()

    def start(self, *flags):
        """No checkpoint is periodic unless the flags say so, lest one come before a crash."""
        defaults = ["--state-dir", self.state, ANONYMOUS, "--checkpoint-seconds", 0]
        self.daemon = Daemon(self.folder, *defaults, *self.flags, *flags)
        self.address = self.daemon.address
        self.client = Client(self.address)

    def kill(self):
        self.daemon.process.kill()
        self.daemon.process.wait()

    def stop(self):
        self.client.channel.close()
        if self.daemon.process.poll() is None:
            self.daemon.stop()

    close = stop

    def crash(self):
        self.kill()
        self.stop()
        self.start()

    def restart(self, *flags):
        self.stop()
        self.start(*flags)

    def files(self, folder):
        return {path.name for path in (self.state / folder).iterdir()}

    def anonymous(self):
        """With --listen 127.0.0.1:0, a client whose identity is the same for every user."""
        return Client(re.search(r"127\.0\.0\.1:\d+", self.daemon.log)[0])


class Kept(Session):
    """A session that follows its daemon through restarts, unless it is given a client."""

    def __init__(self, daemon, name="", id=None):
        self._daemon = daemon
        self.id = id or self.client.CreateSession({"name": name}).session_id

    @property
    def client(self):
        return getattr(self._daemon, "client", self._daemon)

    def call(self, method, **fields):
        return getattr(self.client, method)({"session_id": self.id, **fields})

    def write(self, values, **fields):
        tensors = [describe(*item) | {"data": item[1].tobytes()} for item in values.items()]
        return self.call("WriteVariables", variables=tensors, **fields).variables_version

    def read(self, *names, **fields):
        tensors = self.call("ReadVariables", names=names, raw=True, **fields).variables
        return [to_array(tensor, tensor.data) for tensor in tensors]

    def bind(self, graph, **digests):
        weights = [{"name": name, "digest": digest} for name, digest in digests.items()]
        self.call("BindWeights", graph_id=graph, weights=weights)

    def steps(self, inputs, count=1, graph="g", **fields):
        request = self.run_request(inputs, graph, iterations_per_loop=count) | fields
        return self.client.RunGraph(request).variables_version

    def version(self):
        return self.call("ListVariables").variables_version

    def missing(self, *digests):
        return list(self.call("FindMissingBlobs", digests=digests).digests)
