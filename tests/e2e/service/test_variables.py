"""A session's variables: through the Python package, and as any gRPC client sees them."""

import numpy as np
import pytest

import ged
from api import random, refused
from programs import wait_until
from stateful import ONE, counting, full, summing


def test_variables_of_every_kind_come_back_as_they_went(package_session):
    values = {
        "scalar": np.float64(0.1),
        "empty": np.zeros((0, 3), np.int32),
        "strided é": np.arange(24, dtype=np.int16).reshape(4, 6).T[::2],
        "flags": np.array([True, False]),
        "halves": np.arange(6, dtype=np.uint16).view(ged.bfloat16),
        "larger than a message": random(5_000_001),
    }
    package_session.write_variables(values)
    read = package_session.read_variables(values)
    for name, array in values.items():
        assert (read[name].dtype, read[name].shape) == (array.dtype, array.shape)
        assert read[name].tobytes() == array.tobytes()
        assert read[name].flags.writeable
    listed = [(info.name, tuple(info.dims)) for info in package_session.variables()]
    assert listed == [(name, array.shape) for name, array in values.items()]


def test_graphs_of_a_session_share_variables_and_sessions_do_not(daemon, package_session):
    graphs = [package_session.build(counting()), package_session.build(counting(outputs=["b"]))]
    with pytest.raises(ged.FailedPreconditionError, match=r'"[ab]".*never written'):
        graphs[0].run(ONE)
    package_session.write_variables({"a": full(0, 1), "b": full(10, 1)})
    assert [graphs[0].run(ONE)["next_a"], graphs[1].run(ONE)["b"]] == [1, 11]
    assert package_session.read_variables(["ge_global_step"])["ge_global_step"] == 2
    with ged.connect(daemon.address) as client, pytest.raises(ged.NotFoundError, match='"a"'):
        client.session().read_variables(["a"])


def test_another_type_is_refused_until_the_variable_is_removed(package_session):
    early = package_session.build(counting(2))
    package_session.write_variables({"a": full(1, 3), "b": full(1, 3)})
    both = r'"[ab]" is f32\[3\] in the session, and f32\[2\]'
    with pytest.raises(ged.InvalidArgumentError, match=both):
        package_session.write_variables({"new": full(0), "b": full(5, 3), "a": full(5, 2)})
    with pytest.raises(ged.InvalidArgumentError, match=both):
        package_session.build(counting(2))
    with pytest.raises(ged.InvalidArgumentError, match=both):
        early.run(ONE)
    assert [info.name for info in package_session.variables()] == ["a", "b"]
    assert package_session.read_variables(["b"])["b"].tolist() == [1, 1, 1]
    package_session.remove_variables(["a", "b", "a", "unknown"])
    package_session.write_variables({"a": full(1, 2), "b": full(1, 2)})
    assert early.run(ONE)["next_a"].tolist() == [2, 2]


def test_variables_count_against_the_budget(start_daemon):
    with ged.connect(start_daemon("--memory-bytes", "32MiB").address) as client:
        idle = client.stats().memory_bytes
        with client.session() as session:
            session.write_variables({"a": full(1, 5 << 20)})
            assert client.stats().memory_bytes > 20 << 20
            with pytest.raises(ged.ResourceExhaustedError, match='"b"'):
                session.write_variables({"b": full(1, 5 << 20)})
        wait_until(lambda: client.stats().memory_bytes <= idle, "the variables to be freed")


def tensor(name="total", **fields):
    return {"name": name, "dtype": "FLOAT32", "dims": [2], **fields}


def read(session, name="total"):
    (variable,) = session.client.ReadVariables(
        {"session_id": session.id, "names": [name]}
    ).variables
    return list(variable.floats)


@pytest.fixture
def summer(session):
    """A raw session with the summing graph, and its variable at [1, 2]."""
    session.add(summing())
    session.client.WriteVariables({"session_id": session.id, "variables": [tensor(floats=[1, 2])]})
    return session


@pytest.mark.parametrize(
    ("variables", "chunks", "words"),
    [
        ([tensor()], [(0, 4)], "4 bytes are given"),
        ([tensor()], [(0, 8), (0, 1)], "9 bytes are given"),
        ([tensor()], [(0, 8), (1, 1)], "variable 1"),
        ([tensor(floats=[0, 0]), tensor()], [], "twice"),
        ([tensor(floats=[0, 0]), tensor("")], [], "no name"),
        ([tensor(floats=[0, 0]), tensor("other", dims=[-1])], [], '"other"'),
        ([tensor(floats=[0])], [], "1 values"),
    ],
)
def test_a_bad_write_changes_nothing(summer, variables, chunks, words):
    parts = [{"start": {"session_id": summer.id, "variables": variables}}]
    parts += [{"chunk": {"index": index, "data": bytes(size)}} for index, size in chunks]
    with refused("INVALID_ARGUMENT", words):
        summer.client.StreamWriteVariables(iter(parts))
    assert read(summer) == [1, 2]


def test_a_plain_run_loops_over_one_batch(summer):
    with refused("INVALID_ARGUMENT", "queues take 1"):
        summer.client.RunGraph(summer.ids())
    options = {"repeat": 2, "iterations_per_loop": 5}
    result = summer.client.RunGraph(summer.ids(batch=[tensor(floats=[1, 10])], options=options))
    assert list(result.outputs[0].floats) == read(summer) == [11, 102]
    assert len(result.step_ms) == 2
