"""Kills or stops a daemon at random moments under load, and checks it against what it had
acknowledged. The daemon also stores steps by itself, so a crash may leave any count of them from
the last acknowledged checkpoint on."""

import collections
import copy
import functools
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import grpc
import numpy as np

from api import digest, enum_name, linear, make_external, refused
from programs import BIN
from scripts import BAD, GOOD, Scripts, checked_counting
from stateful import full
from stored import Kept, Restartable

SIDE, ELEMENTS, SEEDS = 48, 30_000, 6
EPOCH = 10**12  # A roll-back moves the version past the next multiple of this.
LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@functools.cache
def weight(seed):
    """There are few, so that sessions share files. Whole numbers make products exact."""
    return np.random.default_rng(seed).integers(-9, 9, (SIDE, SIDE)).astype(np.float32)


DIGESTS = {digest(weight(seed).tobytes()): seed for seed in range(SEEDS)}


@dataclass
class State:
    """What a session would have after a crash."""

    blobs: set = field(default_factory=set)  # Seeds.
    graphs: dict = field(default_factory=dict)  # For each id, the seed of its weight or None.
    value: float | None = None  # Of every element of the variables a and b.


@dataclass
class Known:
    """What a client has been told of a session."""

    session: Kept
    state: State = field(default_factory=State)
    built: set = field(default_factory=set)
    trains: bool = False  # Whether it has the graph that counts.
    live: float | None = None  # The value in memory.
    unanswered: int = 0  # Further steps that a call without an answer may have run.
    stepped: bool = False  # Since the last checkpoint. A write leaves the global step unsaved.
    version: int = 1
    meanings: dict = field(default_factory=dict)  # The value that each version has stood for.

    def learn(self, version, live):
        assert self.meanings.setdefault(version, live) == live, f"version {version} has repeated"
        self.version, self.live = version, live


class Tenant:
    """One client. `doubt` is its call without an answer, which may or may not have taken effect."""

    def __init__(self, daemon, name, seed):
        self.daemon, self.name, self.random = daemon, name, random.Random(seed)
        self.sessions, self.doubt = {}, None
        self.counts = collections.Counter()

    def act(self, known):
        actions = [self.upload, self.drop_blob, self.add, self.bind, self.run, self.drop_graph]
        actions += [self.write, self.train, self.train, self.checkpoint, self.drop_variables]
        actions += [self.fail, self.unload]
        (self.close if self.random.random() < 0.02 else self.random.choice(actions))(known)

    def work(self):
        try:
            while True:
                self.doubt = None
                if len(self.sessions) < 2:
                    self.open()
                    continue
                self.act(self.random.choice(list(self.sessions.values())))
        except grpc.RpcError as error:
            if error.code() not in LOST:
                raise

    def change(self, known, edit, call):
        after = copy.deepcopy(known.state)
        edit(after)
        self.doubt = (known, after)
        result = call()
        known.state, self.doubt = after, None
        self.counts["acknowledged"] += 1
        return result

    def open(self):
        self.doubt = (None, State())
        session = Kept(self.daemon, self.name)
        self.sessions[session.id] = Known(session)

    def close(self, known):
        self.doubt = (known, None)
        known.session.close()
        del self.sessions[known.session.id]

    def upload(self, known):
        seed = self.random.randrange(SEEDS)
        data = weight(seed).tobytes()
        self.change(known, lambda s: s.blobs.add(seed), lambda: known.session.upload(data))

    def drop_blob(self, known):
        name, seed = self.random.choice(list(DIGESTS.items()))
        call = known.session.call
        self.change(
            known, lambda s: s.blobs.discard(seed), lambda: call("RemoveBlobs", digests=[name])
        )

    def add(self, known):
        """A graph's id is its number of rows, so most have a new key."""
        graph, seed = str(self.random.randrange(1, 2000)), self.random.choice([None, *range(SEEDS)])
        if graph in known.state.graphs or len(known.state.graphs) > 4:
            return
        model = linear(weight(seed or 0), int(graph))
        if seed is None:
            make_external(model)
        self.change(
            known, lambda s: s.graphs.update({graph: seed}), lambda: known.session.add(model, graph)
        )
        known.session.build(graph)
        known.built.add(graph)

    def bind(self, known):
        graphs = [graph for graph, seed in known.state.graphs.items() if seed is None]
        if graphs and known.state.blobs:
            seed = self.random.choice(sorted(known.state.blobs))
            name = digest(weight(seed).tobytes())
            self.change(
                known,
                lambda s: s.graphs.update({graphs[0]: seed}),
                lambda: known.session.bind(graphs[0], w=name),
            )

    def run(self, known):
        if known.state.graphs:
            graph, seed = self.random.choice(list(known.state.graphs.items()))
            assert self.weight_of(known.session, graph) == seed

    def drop_graph(self, known):
        if known.state.graphs:
            graph = self.random.choice(list(known.state.graphs))
            known.built.discard(graph)
            call = known.session.call
            self.change(
                known, lambda s: s.graphs.pop(graph), lambda: call("RemoveGraph", graph_id=graph)
            )

    def set_value(self, known, value, call):
        known.learn(self.change(known, lambda s: setattr(s, "value", value), call), value)

    def write(self, known):
        value = self.random.randrange(1000) * 1000
        values = dict.fromkeys("ab", full(value, ELEMENTS))
        self.set_value(
            known, value, lambda: known.session.write(values, variables_version=known.version)
        )

    def drop_variables(self, known):
        call = known.session.call
        if self.random.random() < 0.3:
            self.set_value(
                known, None, lambda: call("RemoveVariables", names=["a", "b"]).variables_version
            )

    def checkpoint(self, known):
        def call():
            done = known.session.call("CheckpointVariables", variables_version=known.version)
            return done.variables_version

        self.set_value(known, known.live, call)
        known.stepped = False

    def unload(self, known):
        if self.random.random() < 0.3:
            call = known.session.call
            self.set_value(known, known.live, lambda: call("UnloadSession").variables_version)
            known.stepped = False

    def begin_steps(self, known, count):
        known.session.add(checked_counting(ELEMENTS), "count")
        known.trains, known.unanswered, known.stepped = True, count, True
        self.doubt = (known, known.state)

    def train(self, known):
        if known.live is None:
            return
        self.begin_steps(known, count := self.random.randrange(1, 50))
        version = known.session.steps(GOOD, count, "count", variables_version=known.version)
        known.learn(version, known.live + count)
        known.unanswered = 0

    def fail(self, known):
        if known.live is None:
            return
        self.begin_steps(known, 0)
        try:
            known.session.steps(BAD, 1, "count", variables_version=known.version)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.OUT_OF_RANGE:
                raise
        else:
            raise AssertionError("a bad index has passed")
        version = known.session.version()
        values = known.session.read("a", "b", variables_version=version)
        assert np.unique(values).tolist() == [known.live], "a failed step has changed a variable"
        known.learn(version, known.live)
        self.counts["failed steps"] += 1

    @staticmethod
    def weight_of(session, graph):
        """The seed of the weight that a graph computes with. Any other result is a failure."""
        x = np.random.default_rng(0).integers(-9, 9, (int(graph), SIDE)).astype(np.float32)
        try:
            (y,) = session.run({"x": x}, graph)
        except grpc.RpcError as error:
            if 'weight "w" has no values' in error.details():
                return None
            raise
        (seed,) = (seed for seed in range(SEEDS) if np.array_equal(y[0], x[0] @ weight(seed)))
        assert np.array_equal(y, np.einsum("ij,jk", x, weight(seed)))  # BLAS's threads would spin.
        return seed

    def observe(self, known):
        session = known.session
        for graph in known.built:
            assert enum_name(session.build(graph), "cache") == "hit", "a plan was lost"
            self.counts["plans found"] += 1
        graphs = session.states()
        assert "count" in graphs or not known.trains
        state = State(
            set(DIGESTS.values()) - {DIGESTS[name] for name in session.missing(*DIGESTS)},
            {graph: self.weight_of(session, graph) for graph in graphs.keys() - {"count"}},
        )
        if {"a", "b"} & {each.name for each in session.call("ListVariables").variables}:
            values = session.read("a", "b", variables_version=session.version())
            (state.value,) = np.unique(values).tolist()
        return state

    def check_version(self, known, overtaken, crashed):
        """`overtaken` says that a change in doubt may have followed the last steps."""
        session, value = known.session, known.state.value
        version = session.version()
        if (not self.doubt or self.doubt[0] is not known) and not (crashed and known.stepped):
            assert version == known.version
        if not crashed:
            assert version // EPOCH == known.version // EPOCH, "a clean stop has rolled back"
        if not overtaken and value is not None and value < known.live:
            for carried in (
                {"variables_version": known.version},
                {"variables_since": known.version},
                {},
            ):
                with refused("FAILED_PRECONDITION", "rolled back"):
                    session.steps(GOOD, 1, "count", **carried)
            self.counts["roll-backs refused"] += 1
        known.learn(version, value)
        known.stepped, known.unanswered = False, 0

    @staticmethod
    def follows(known, state, crashed):
        """Whether it is the acknowledged state, but for steps that the daemon may have stored."""
        if known.live is None or state.value is None:
            return state == known.state
        least = known.state.value if crashed else known.live
        is_between = least <= state.value <= known.live + known.unanswered
        return is_between and state == replace(known.state, value=state.value)

    def check(self, crashed):
        doubted, after = self.doubt or (None, None)
        listed = self.daemon.client.ListSessions({}).sessions
        ids = {each.session_id for each in listed if each.name == self.name}
        if new := ids - self.sessions.keys():
            assert (len(new), doubted, after) == (1, None, State()), "a session has come back"
            self.sessions |= {id: Known(Kept(self.daemon, id=id)) for id in new}
        for id in self.sessions.keys() - ids:
            assert (self.sessions.pop(id), after) == (doubted, None), "a session was lost"
        for known in self.sessions.values():
            state, before = self.observe(known), known.state
            changed = after if known is doubted and after not in (None, before) else before
            overtaken = changed.value != before.value and state == changed
            others = replace(known, state=replace(changed, value=before.value))
            assert overtaken or any(self.follows(k, state, crashed) for k in (known, others)), (
                state,
                known,
            )
            if crashed and not overtaken and state.value != before.value:
                self.counts["checkpoints of the daemon's own found"] += 1
            known.state = state
            rewritten = known is doubted and after is not before and after == state
            self.check_version(known, rewritten, crashed)


class SteadyTenant(Tenant):
    """It only trains, and so leaves its checkpoints to the daemon."""

    def act(self, known):
        (self.write if known.live is None else self.random.choice([self.train, self.fail]))(known)


def interrupt_a_start(daemon, seconds):
    command = [BIN / "ged", "--listen", daemon.address, "--state-dir", daemon.state, "--quiet"]
    with subprocess.Popen(command) as process:
        time.sleep(seconds)
        process.kill()


def run_round(daemon, tenants, scripts, chance, seconds):
    """The scripts run in this thread, so that signals can interrupt them."""
    crashes = chance.random() < 0.6

    def end():
        time.sleep(seconds)
        scripts.daemon_is_ending = True
        daemon.daemon.process.send_signal(signal.SIGKILL if crashes else signal.SIGTERM)
        status = daemon.daemon.process.wait(60)
        assert status == (-signal.SIGKILL if crashes else 0), daemon.daemon.log

    @functools.cache
    def restart():
        for job in jobs:
            job.result()
        if chance.random() < 0.3:
            interrupt_a_start(daemon, chance.uniform(0, 0.1))
        daemon.restart()
        scripts.note_restart(crashes)

    with ThreadPoolExecutor(len(tenants) + 1) as pool:
        jobs = [pool.submit(end), *(pool.submit(tenant.work) for tenant in tenants)]
        scripts.work(restart)
    for tenant in tenants:
        tenant.check(crashes)
    scripts.check()
    assert daemon.client.stats().store_damages == 0
    return "crashes" if crashes else "clean restarts"


def survive(folder, rounds, clients=4, seed=0, longest=0.5):
    """Gives the counts of what was checked. A loss or a wrong answer is an AssertionError."""
    chance, counts = random.Random(seed), collections.Counter()
    daemon = Restartable(
        folder, "--store-bytes=1MiB", "--cache-bytes=64KiB", "--checkpoint-seconds=1"
    )
    tenants = [Tenant(daemon, f"client {n}", chance.random()) for n in range(1, clients)]
    tenants.append(SteadyTenant(daemon, "steady client", chance.random()))
    scripts, on_interrupt = Scripts(daemon, chance.random()), signal.getsignal(signal.SIGINT)
    try:
        for _ in range(rounds):
            # Some rounds are long enough for periodic checkpoints.
            seconds = longest * (chance.uniform(3, 6) if chance.random() < 0.1 else chance.random())
            counts[run_round(daemon, tenants, scripts, chance, seconds)] += 1
        for session in daemon.client.ListSessions({}).sessions:
            Kept(daemon, id=session.session_id).close()
        assert not daemon.files("data"), "files have outlived their sessions"
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        daemon.stop()
    return sum((client.counts for client in (*tenants, scripts)), counts)
