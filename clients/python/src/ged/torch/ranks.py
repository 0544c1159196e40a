"""Data-parallel training, in which each process has a trainer that is one rank of a group.

This module joins the group, under torchrun by itself, starts all ranks from rank 0's values, and
adds the collectives that keep their models equal to each step's graph. The arithmetic is that of
DistributedDataParallel, so that the results match it.
"""

import datetime
import hashlib
import itertools
import json
import os
import uuid
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore
from torch.distributed import DistError

import ged
from ged._launch import Launch, find_launch, number_in
from ged.torch.batches import Batch
from ged.torch.builder import Builder, Value
from ged.torch.errors import UnsupportedError
from ged.torch.variables import Variables

RANK = "rank"  # A variable, so that all ranks have one graph and one compile.

_TIMEOUT_SECONDS = 600
_KEY_STRIDE = 1 << 48  # Between ranks' seeds: far from what scripts add to theirs.
_joined = itertools.count()  # Every rank's script makes its trainers in the same order.


def _torchrun_store(prefix: str, timeout: float) -> Store | None:
    """The key-value store that torchrun keeps for its workers."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != str(True):
        return None
    host, port = os.environ["MASTER_ADDR"], number_in("MASTER_PORT")
    return PrefixStore(prefix, TCPStore(host, port, timeout=datetime.timedelta(seconds=timeout)))


def _check_same_daemon(store: Store, group: ged.Group, address: str) -> None:
    store.set(str(group.rank), json.dumps([group.id, address]))
    for rank in range(group.size):
        try:
            group_id, theirs = json.loads(store.get(str(rank)))
        except DistError as error:
            raise ged.AbortedError(
                f"rank {rank} has made no Trainer; one for a single rank needs alone=True: {error}"
            ) from None
        if group_id != group.id:
            raise ged.FailedPreconditionError(
                f"ranks {group.rank} and {rank} have reached different daemons, at {address} and"
                f" {theirs}, and would train separate models. Set GED_SERVER to one that all ranks"
                " reach, as host:port if they are on several machines"
            )


def _join(session: ged.Session, launch: Launch) -> ged.Group:
    timeout = number_in("GED_GROUP_TIMEOUT", _TIMEOUT_SECONDS)
    name = f"{launch.job}/{next(_joined)}"
    store = _torchrun_store(f"ged/{name}", timeout)
    if store is None:
        return session.join(name, launch.rank, launch.size, timeout)
    # Two jobs on different machines may have the same id and port, and share a daemon.
    unique = bytes(store.compare_set("name", "", uuid.uuid4().hex)).decode()
    group = session.join(f"{name[-200:]}/{unique}", launch.rank, launch.size, timeout)
    try:
        _check_same_daemon(store, group, session.address)
    except BaseException:
        group.leave()
        raise
    return group


def find_group(session: ged.Session) -> ged.Group | None:
    """The session's group or, under torchrun, the job's, which the session then joins."""
    if session.group is None and (launch := find_launch()):
        _join(session, launch)
    return session.group if session.group and session.group.size > 1 else None


class Collectives:
    """What a graph does to keep the ranks' models equal."""

    def __init__(self, graph: Builder, variables: Variables, size: int) -> None:
        self._rank = variables.declare(graph, RANK, torch.tensor(0))
        self._size = size

    def own_key(self, key: Value) -> Value:
        """The key of this rank's random numbers. Rank 0's is that of a trainer alone."""
        return key.map("BitwiseXor", self._rank * key.graph.ints([_KEY_STRIDE, 0]))

    def mean(self, x: Value) -> Value:
        return (x / self._size).apply("ged.AllReduce")

    def from_first(self, x: Value) -> Value:
        numbers = x.to(torch.uint8) if x.dtype is torch.bool else x
        return numbers.where(self._rank.equals(0), 0).apply("ged.AllReduce").to(x.dtype)


def exchange(
    session: ged.Session,
    variables: Variables,
    group: ged.Group,
    number: int,
    tensors: Mapping[str, torch.Tensor],
) -> list[int]:
    """Gives variables of these names and types rank 0's values, and returns each rank's `number`.

    Every rank must call it.
    """
    graph = Builder()
    collectives = Collectives(graph, variables, group.size)
    numbers = graph.input("own", torch.int64, [group.size]).apply("ged.AllReduce")
    for name, like in tensors.items():
        variable = variables.declare(graph, name, like)
        graph.assign(variable, collectives.from_first(variable))
    own = np.where(np.arange(group.size) == group.rank, np.int64(number), 0)
    with session.build(graph.finish({"numbers": numbers})) as built:
        return [int(x) for x in built.run({"own": own})["numbers"]]


def digest(batches: Sequence[Batch]) -> int:
    """A number that tells lists of batches apart. 0 for none."""
    hashed = hashlib.blake2b(digest_size=7)
    for array in (array for batch in batches for array in batch.arrays):
        hashed.update(array.tobytes())
    return int.from_bytes(hashed.digest(), "little") if batches else 0


def check_restored(digests: list[int]) -> None:
    """Raises if two ranks have restored the same pending batches. Each gives their `digest`."""
    for rank, each in enumerate(digests):
        if each and (first := digests.index(each)) != rank:
            raise UnsupportedError(
                f"ranks {first} and {rank} have restored the same pending batches, which are those"
                " of the one rank that made the checkpoint. Let each rank restore a checkpoint of"
                " its own, or call drop_pending() on every rank and give each its batches again"
            )
