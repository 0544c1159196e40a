"""What the daemon's libraries hold is counted, bounded and given back."""

import numpy as np
import pytest
from onnx import helper

import ged
from new_shapes import KINDS, MIB, SLACK, Layers, conv, model_of, soak, status_bytes
from onnx_models import assert_same, floats, make_model, reference
from programs import wait_until

# A sanitizer's own memory is resident too, and it keeps what is freed.
measures_resident_memory = pytest.mark.unsanitized


@measures_resident_memory
@pytest.mark.parametrize("open_shapes", [True, False])
def test_new_shapes_stay_within_the_budget_and_are_given_back(start_daemon, open_shapes):
    budget = 64 * MIB
    daemon = start_daemon(f"--memory-bytes={budget}")
    outcome = soak(daemon.address, daemon.process.pid, 2 * len(KINDS), open_shapes)
    assert outcome.refusals
    assert outcome.peak_bytes <= 1.1 * budget + SLACK
    assert outcome.end_bytes <= outcome.start_bytes + SLACK


def open_graph(session, layers):
    model = model_of(layers, np.ones((1, 32, 1), np.float32), open_shapes=True)
    return model, session.build(model.SerializeToString())


DILATED = Layers([conv(32, [7], 12)], (1, 32, (1, 1 << 20)))


def test_the_lengths_of_a_long_convolution_share_its_kernels(start_daemon):
    with ged.connect(start_daemon().address) as client:
        model, graph = open_graph(client.session(), DILATED)
        for length in range(30000, 25000, -512):
            inputs = {"t0": floats(1, 32, length)}
            assert_same(list(graph.run(inputs).values()), reference(model, inputs))
        assert client.stats().memory_bytes < 64 * MIB


def test_the_spare_shapes_of_other_sessions_are_evicted_before_a_refusal(start_daemon):
    budget = 64 * MIB
    with ged.connect(start_daemon(f"--memory-bytes={budget}", "--threads=1").address) as client:
        for first in range(0, 600, 20):  # Each session's spares reach a sixteenth of the budget.
            _, graph = open_graph(client.session(), Layers([conv(32, [3])], DILATED.extents))
            for length in range(first + 220, first + 200, -1):
                graph.run({"t0": floats(1, 32, length)})
        before = client.stats().memory_bytes
        assert before > budget // 2
        more = np.zeros(budget - before + 4 * MIB, np.uint8)
        client.session().write_variables({"more": more})


@measures_resident_memory
def test_many_small_kernels_are_counted_and_given_back(start_daemon):
    """Each convolution takes a column off the image, so no two are alike."""
    count = 600
    nodes = [helper.make_node("Conv", [f"t{i}", "w"], [f"t{i + 1}"]) for i in range(count)]
    inputs = {"t0": np.ones((1, 16, count + 1), np.float32)}
    model = make_model(nodes, inputs, [f"t{count}"], {"w": np.full((16, 16, 2), 1 / 32, "f")})
    daemon = start_daemon()
    pid = daemon.process.pid
    with ged.connect(daemon.address) as client:
        start = status_bytes(pid, "RssAnon")
        with client.session() as session:
            (y,) = session.build(model.SerializeToString()).run(inputs).values()
            assert np.array_equal(y, np.ones_like(y))
            counted = client.stats().memory_bytes
            assert counted > count * (32 << 10)
            assert status_bytes(pid, "RssAnon") < start + 1.1 * counted + 32 * MIB
        wait_until(lambda: client.stats().memory_bytes < 8 * MIB, "the budget to be freed")
        wait_until(lambda: status_bytes(pid, "RssAnon") < start + 32 * MIB, "the memory back")


def test_small_plans_take_little_once_their_sessions_have_closed(start_daemon):
    """Open, each takes 30 KB."""
    layers = Layers([conv(8, [3]), conv(8, [5]), conv(8, [1])], ())
    inputs = [floats(1, 8, length) for length in range(1, 700)]
    models = [model_of(layers._replace(extents=x.shape), x, open_shapes=False) for x in inputs]
    with ged.connect(start_daemon().address) as client:
        with client.session() as session:
            for model in models:
                session.build(model.SerializeToString())
        before = client.stats()
        assert before.cache_plans == len(models)
        assert before.cache_bytes < 10 * MIB
        for model, x in zip(models[:20], inputs, strict=False):
            outputs = client.session().build(model.SerializeToString()).run({"t0": x})
            assert_same(list(outputs.values()), reference(model, {"t0": x}))
        assert client.stats().compiles == before.compiles
