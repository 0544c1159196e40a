"""Python scripts that train in one stored session, one after another, and mostly end badly."""

import collections
import contextlib
import io
import os
import random
import signal
import threading

import grpc
import numpy as np

import ged
from ged.v1 import tensor_pb2
from programs import wait_until
from stateful import counting, full, node
from stored import Kept

ELEMENTS = 30_000
GOOD, BAD = ({"step": full(1), "index": np.int64([index])} for index in (0, 1 << 30))
LOST = (ged.UnavailableError, ged.CancelledError)


def checked_counting(size):
    """Counts in a, looks `index` up in the result, and only then counts in b."""
    graph = counting(size, outputs=["unit"], names="a")
    graph.inputs.add(name="index", dtype=tensor_pb2.INT64, dims=[1])
    graph.nodes.extend(
        [
            *(node("Gather", "next_a index", "found"), node("Sign", "found", "unit")),
            *(counting(size, names="b").nodes[0], node("Add", "b unit", "next_b")),
            node("ged.Assign", "b next_b", ""),
        ]
    )
    return graph


class Raised(Exception):
    """A script's own mistake."""


@contextlib.contextmanager
def interrupted_after(seconds):
    """Sends this process SIGINT, which raises KeyboardInterrupt if the block is still running."""
    is_running = True

    def interrupt(*_):
        if is_running:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        is_running = False
        timer.cancel()


class Scripts:
    """The count in the session's variables is at least `stored` after a crash, at least `live`
    otherwise, and at most `most`. Each bound moves at a moment that is safe to interrupt."""

    def __init__(self, daemon, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.counts = collections.Counter()
        self.daemon_is_ending = self.may_roll_back = False
        self.begin_session()

    def begin_session(self):
        session = Kept(self.daemon, "scripts")
        session.write(dict.fromkeys("ab", full(0, ELEMENTS)))
        self.id, self.stored, self.live, self.most = session.id, 0, 0, 0
        self.may_be_closed = False

    def note_restart(self, crashed):
        self.daemon_is_ending = False
        self.may_roll_back |= crashed
        if not self.may_roll_back:
            self.stored = self.live

    def listing(self):
        sessions = self.daemon.client.ListSessions({}).sessions
        return next((each for each in sessions if each.session_id == self.id), None)

    def verify(self, session):
        (count,) = np.unique(list(session.read_variables(["a", "b"]).values())).tolist()
        assert self.live <= count <= self.most, (count, vars(self))
        self.most = self.live = count

    def act(self, session, graph):
        choice = self.random.randrange(10)
        if choice < 3:
            self.most += 1
            graph.run(GOOD)
            self.live += 1
        elif choice < 6:
            self.most += (steps := self.random.randrange(1, 200))
            with graph.loop(steps, inputs=GOOD) as run:
                for _ in run:
                    self.live += 1
        elif choice < 8:
            with contextlib.suppress(ged.OutOfRangeError):
                graph.run(BAD)
                raise AssertionError("a bad index has passed")
            self.verify(session)
            self.counts["failed steps"] += 1
        elif choice < 9:
            session.checkpoint()
            self.stored = self.live
        else:
            raise self.random.choice([Raised, SystemExit])

    def train(self, session, restart):
        graph = session.build(checked_counting(ELEMENTS))
        try:
            with interrupted_after(self.random.uniform(1e-4, 0.2)):
                while self.random.random() > 0.02:
                    self.act(session, graph)
        except LOST:
            if self.random.random() < 0.5:
                raise
            restart()
            wait_until(session.answers, "a new connection")
            self.verify(session)  # It raises RolledBackError if steps are lost.
            raise
        self.may_be_closed = True

    def run_script(self, restart):
        """Gives the exception that ended it, and what it said."""
        with contextlib.redirect_stderr(io.StringIO()) as said:
            try:
                with (
                    ged.connect(self.daemon.address, retry_seconds=0) as client,
                    client.attach(self.id) as session,
                ):
                    self.train(session, restart)
            except (Raised, SystemExit, KeyboardInterrupt, ged.RolledBackError, *LOST) as ending:
                return ending, said.getvalue()
        return None, said.getvalue()

    def work(self, restart):
        """Runs scripts until the daemon goes. `restart` starts it again, at its first call."""
        process = self.daemon.daemon.process
        while process.poll() is None and not self.daemon_is_ending:
            ending, said = self.run_script(restart)
            self.counts[f"scripts ended by {type(ending).__name__ if ending else 'their end'}"] += 1
            assert self.may_roll_back or not isinstance(ending, ged.RolledBackError)
            try:
                self.check_ending(ending, said, process)
            except grpc.RpcError:
                assert self.daemon_is_ending
        restart()

    def check_ending(self, ending, said, process):
        listing = self.listing()
        if self.daemon_is_ending or process.poll() is not None:
            return
        if ending is None:
            assert not listing, "a normal end has left its session"
            self.begin_session()
        else:
            # Ctrl-C may leave a call under way, which keeps its graph loaded.
            assert listing.unloaded or isinstance(ending, KeyboardInterrupt), repr(ending)
            assert self.id in said
            self.stored = self.live

    def check(self):
        """After a restart."""
        if not self.listing():
            assert self.may_be_closed, "a session was lost"
            self.begin_session()
        with ged.connect(self.daemon.address) as client:
            try:
                session = client.attach(self.id)
            except ged.RolledBackError:
                assert self.may_roll_back, "a clean stop has lost steps"
                session, self.live = client.attach(self.id, accept_rollback=True), self.stored
            self.verify(session)
        self.stored, self.may_roll_back, self.may_be_closed = self.live, False, False
