"""GE IR: torchair's own exports, and small graphs for what those lack."""

import contextlib
import functools
import itertools
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ged
from ge_models import (
    DT_FLOAT,
    DT_FLOAT16,
    Graph,
    after,
    assert_outputs,
    floats,
    port,
    set_attribute,
)
from programs import NO_OUTSIDE_DATA, ROOT, SHARED

SAMPLES = SHARED / "graphs/ge-ir"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"{NO_OUTSIDE_DATA}: {SAMPLES}")


def sample_cases():
    folders = sorted(path.parent for path in SAMPLES.glob("**/output_0.npy"))
    alone = [folder for folder in folders if not folder.name.startswith("rank_")]
    missing = pytest.param(None, marks=needs_samples)
    return [pytest.param(each, id=str(each.relative_to(SAMPLES))) for each in alone] or [missing]


def numbered(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.npy")))
    return [np.load(folder / f"{kind}_{i}.npy") for i in range(count)]


@pytest.mark.parametrize("data", sample_cases())
def test_a_sample_matches(gectl, package_session, tmp_path, data):
    model = next(
        path for path in (data / "export.air", data.parent / "export.air") if path.exists()
    )
    gectl("run", model, "--data", data, "--out", tmp_path)
    assert_outputs(numbered(tmp_path, "output"), numbered(data, "output"))
    graph = package_session.build(model, gelu="tanh")  # Unknown extents stay so.
    inputs = zip(graph.summary.inputs, numbered(data, "input"), strict=True)
    outputs = graph.run({info.name: value for info, value in inputs})
    assert_outputs(list(outputs.values()), numbered(data, "output"))


def run_ranks(daemon, models, inputs, group="job"):
    """No session closes before all runs have ended, so each rank's error is its own."""

    def run(rank, session):
        session.join(f"{models[0]}/{group}", rank=rank, size=len(models), timeout=60)
        graph = session.build(models[rank])
        names = [info.name for info in graph.summary.inputs]
        return list(graph.run(dict(zip(names, inputs[rank], strict=True))).values())

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(ged.connect(daemon.address)) for _ in models]
        sessions = [stack.enter_context(client.session()) for client in clients]
        with ThreadPoolExecutor(len(models)) as pool:
            return list(pool.map(run, range(len(models)), sessions))


@needs_samples
def test_the_two_rank_sample_matches(daemon):
    folders = [SAMPLES / f"allreduce_dp/rank_{rank}" for rank in range(2)]
    models = [folder / f"export{rank}.air" for rank, folder in enumerate(folders)]
    results = run_ranks(daemon, models, [numbered(folder, "input") for folder in folders])
    for outputs, folder in zip(results, folders, strict=True):
        assert_outputs(outputs, numbered(folder, "output"))


def test_a_broadcast_gives_every_rank_the_roots_bits(daemon, tmp_path):
    g = Graph()
    model = g.returns(g.op("HcomBroadcast", g.data("x", [3]), root_rank=1)).save(tmp_path)
    values = np.array([[1, np.nan, 3], [-0.0, 0, 5], [7, 8, np.inf]], "f")
    for (y,) in run_ranks(daemon, [model] * 3, values[:, None]):
        assert y.tobytes() == values[1].tobytes()


@pytest.mark.parametrize("reduction", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_an_all_reduce_takes_any_reduction(daemon, tmp_path, reduction, ranks):
    g = Graph()
    model = g.returns(g.op("HcomAllReduce", g.data("x", [2, 2]), reduction=reduction))
    values = np.array([[1, np.nan, 3, -2], [-4, 0, 5, -1], [7, 8, np.inf, -3]], "f")[:ranks]
    values = values.reshape(ranks, 2, 2)
    for (y,) in run_ranks(daemon, [model.save(tmp_path)] * ranks, values[:, None]):
        assert_array_equal(y, getattr(np, reduction)(values, axis=0))


@pytest.mark.parametrize("group", ["hccl_world_group", "rank_list=0,1,2"])
@pytest.mark.parametrize("declared", [[6, 2], [-1, 2]])
def test_ranks_gather_scatter_and_exchange(daemon, tmp_path, group, declared):
    g = Graph()
    x, sized = g.data("x", declared), {"group": group, "rank_size": 3}
    results = [g.op("HcomAllToAll", x, group=group), g.op("HcomAllGather", x, **sized)]
    results += [g.op("HcomReduceScatter", x, reduction=how, **sized) for how in ("sum", "max")]
    values = floats(3, 6, 2)
    shares = values.reshape(3, 3, 2, 2)
    models = [g.returns(*results).save(tmp_path)] * 3
    for rank, outputs in enumerate(run_ranks(daemon, models, values[:, None])):
        own = shares[:, rank]
        assert_outputs(outputs, [own.reshape(6, 2), values.reshape(18, 2), own.sum(0), own.max(0)])


def test_ranks_exchange_uneven_shares(daemon, tmp_path):
    g = Graph()
    lists = [g.data(name, [2], "int64") for name in "abcd"]
    model = g.returns(g.op("HcomAllToAllV", g.data("x", [-1]), *lists)).save(tmp_path)
    first = [*np.array([[1, 3], [0, 1], [1, 2], [0, 1]]), np.float32([1, 2, 3, 4])]
    second = [*np.array([[2, 0], [0, 2], [3, 0], [0, 3]]), np.float32([5, 6])]
    results = run_ranks(daemon, [model] * 2, [first, second])
    assert [y.tolist() for (y,) in results] == [[1, 5, 6], [2, 3, 4]]


def all_reduces(folder, *groups):
    """A group is its name, or all of a node's attributes."""
    g = Graph()
    x = g.data("x", [1])
    listed = [{"group": each} if isinstance(each, str) else each for each in groups]
    return g.returns(*(g.op("HcomAllReduce", x, **each) for each in listed)).save(folder)


WORLD, PAIR = "hccl_world_group", "tag=ptd:0;rank_list=0,1"
OWN = np.float32([[[1]], [[10]]])


@pytest.mark.parametrize(
    "groups",
    [
        ["tp", "tp"],
        [WORLD, PAIR, {}],
        ["rank_list=1,3"],
        ["rank_list=7,2"],
        ["tag=a;rank_list=2,3", {"group": "b", "ranklist": [2, 3]}],
    ],
    ids=str,
)
def test_the_sessions_group_stands_for_the_one_that_collectives_name(daemon, tmp_path, groups):
    for outputs in run_ranks(daemon, [all_reduces(tmp_path, *groups)] * 2, OWN, "tp"):
        assert outputs == [11] * len(groups)


def test_a_group_of_one_rank_gives_its_own_values(daemon, tmp_path):
    model = all_reduces(tmp_path, WORLD, "tag=a;rank_list=0")
    assert run_ranks(daemon, [model] * 2, OWN) == [[11, 1], [11, 10]]


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        (["tp", "dp"], "each must list its ranks"),
        (["tp", WORLD], "each must list its ranks"),
        ([PAIR, "tp"], "each must list its ranks"),
        ([PAIR, "tag=b;rank_list=0,2"], "list 2 ranks, 0,2, and the 2 ranks"),
        ([WORLD, "tag=b;rank_list=2,3"], "list 2 ranks, 2,3, and the 2 ranks"),
        (["rank_list=a"], "malformed"),
        (["ob"], 'in group "ob", and the session has joined'),
        (["tag=b;rank_list=0,1,2"], "list 3 ranks"),
    ],
    ids=str,
)
def test_a_group_that_is_not_the_sessions_is_refused(daemon, tmp_path, groups, words):
    with pytest.raises(ged.Error, match=words):
        run_ranks(daemon, [all_reduces(tmp_path, *groups)] * 2, OWN)


def listing(ranks):
    return {"group": f"tag=ptd:1;rank_list={','.join(map(str, ranks))}"}


def own_folder(tmp_path, rank):
    (tmp_path / str(rank)).mkdir()
    return tmp_path / str(rank)


def test_each_rank_runs_its_own_export_in_several_groups(daemon, tmp_path):
    """Six ranks: tensor groups of 2 and data groups of 3. Each graph holds its rank's number."""
    grid, values = np.arange(6).reshape(3, 2), floats(6, 6, 2)
    models, wanted = [], []
    for rank in range(6):
        g, row, column = Graph(), grid[rank // 2], grid[:, rank % 2]
        x = g.op("Add", g.data("x", [6, 2]), np.float32(rank))
        tensor, data = listing(row), {"group": f"dp{rank % 2}", "ranklist": column.tolist()}
        results = [
            g.op("HcomAllReduce", g.op("HcomAllReduce", x, **tensor), reduction="max", **data),
            g.op("HcomAllGather", x, rank_size=2, **tensor),
            g.op("HcomReduceScatter", x, rank_size=3, **data),
            g.op("HcomAllToAll", x, **data),
            g.op("HcomBroadcast", x, root_rank=2, **data),
            g.op("HcomAllReduce", x, group=WORLD),
        ]
        models.append(g.returns(*results).save(own_folder(tmp_path, rank)))
        xs = values + np.arange(6, dtype="f")[:, None, None]
        shares = xs[column].reshape(3, 3, 2, 2)[:, rank // 2]
        wanted.append([xs[grid].sum(1).max(0), np.concatenate(xs[row]), shares.sum(0)])
        wanted[-1] += [shares.reshape(6, 2), xs[column[2]], xs.sum(0)]
    for outputs, expected in zip(run_ranks(daemon, models, values[:, None]), wanted, strict=True):
        assert_outputs(outputs, expected)


@pytest.mark.parametrize(
    ("lists", "words"),
    [
        ([[2, 3], [2, 3], [0, 1], [0, 1]], "list ranks 2,3, and the session is rank 0"),
        ([[0, 3], [1, 2], [1, 2], [0, 3]], "do not divide evenly"),
        ([[0, 1], [1, 3], [0, 2], [2, 3]], "that the others never reach"),
        ([[2, 3], [4, 5]], "one lists ranks 2,3, and the other 4,5"),
    ],
    ids=str,
)
def test_lists_that_do_not_fit_together_are_refused(daemon, tmp_path, lists, words):
    models = [all_reduces(own_folder(tmp_path, r), listing(each)) for r, each in enumerate(lists)]
    with pytest.raises(ged.Error, match=words):
        run_ranks(daemon, models, np.ones((len(lists), 1, 1), "f"))


def test_a_broadcast_needs_its_root(daemon, package_session, tmp_path):
    g = Graph()
    model = g.returns(g.op("HcomBroadcast", g.data("x", [1]), root_rank=2)).save(tmp_path)
    with pytest.raises(ged.FailedPreconditionError, match="root_rank 2"):
        run_ranks(daemon, [model] * 2, OWN)
    with pytest.raises(ged.InvalidArgumentError, match="root_rank is 2"):
        package_session.build(model, alone=True)


def test_a_collective_needs_a_group_or_the_word_that_it_is_alone(package_session, gectl, tmp_path):
    model, x = all_reduces(tmp_path, PAIR, {"reduction": "max"}), np.float32([3])
    with pytest.raises(ged.FailedPreconditionError, match=r"in no group.*alone"):
        package_session.build(model).run({"x": x})
    assert list(package_session.build(model, alone=True).run({"x": x}).values()) == [3, 3]
    np.save(tmp_path / "input_0.npy", x)
    gectl("compile", model, "-o", tmp_path / "rank.plan")
    for flags in ([], ["--plan", tmp_path / "rank.plan"]):
        assert "in no group" in gectl.refusal("run", model, "--data", tmp_path, *flags)
    gectl("run", model, "--data", tmp_path, "--out", tmp_path, "--alone")
    assert numbered(tmp_path, "output") == [3, 3]


@needs_samples
def test_the_manuals_command_converts_a_text_dump(gectl, tmp_path):
    sample = SAMPLES / "mlp_train_fwd"
    command = re.search(r".*\| protoc .*", (ROOT / "docs/ge-ir.md").read_text())[0]
    (tmp_path / "dump.txt").write_text((sample / "dynamo_optimized_graph.txt").read_text())
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    subprocess.run(["bash", "-ec", command], cwd=tmp_path, check=True)
    gectl("run", tmp_path / "dump.air", "--data", sample, "--out", tmp_path)
    assert_outputs(numbered(tmp_path, "output"), numbered(sample, "output"))


@pytest.fixture
def build(package_session, tmp_path):
    return lambda graph, **options: package_session.build(graph.save(tmp_path), **options)


X, ROW = floats(3, 4), floats(4)


def test_edges_order_the_reads_and_changes_of_a_variable(build, package_session):
    g = Graph()
    v = g.typed("Variable", "v", "float32", [2])
    early = g.op("Identity", v)
    added = g.op("AssignAdd", v, [1.0, 1.0])
    barrier = g.op("NoOp", after(added), outputs=0)
    between = g.op("Identity", after(barrier), v)
    doubled = g.op("Assign", v, g.op("Mul", between, 2.0))
    graph = build(g.returns(early, between, doubled))
    package_session.write_variables({"v": np.array([1, 2], "f")})
    assert [each.tolist() for each in graph.run().values()] == [[1, 2], [2, 3], [4, 6]]
    assert package_session.read_variables(["v"])["v"].tolist() == [4, 6]


@pytest.mark.parametrize("nesterov", [False, True])
def test_optimisers_follow_their_formulas(build, package_session, nesterov):
    g = Graph()
    state = {name: np.abs(floats(4)) for name in ["p", "q", "accum", "r", "m", "v"]}
    p, q, accum, r, m, v = (g.typed("Variable", name, "float32", [4]) for name in state)
    grad = g.op("GetNext", output_types=[DT_FLOAT], output_shapes=[[4]], channel_name="data")
    g.op("ApplyGradientDescent", p, 0.1, grad)
    g.op("ApplyMomentum", q, accum, 0.1, grad, 0.9, use_nesterov=nesterov)
    g.op("ApplyAdam", r, m, v, 0.5, 0.6, 0.1, 0.8, 0.9, 0.01, grad, use_nesterov=nesterov)
    package_session.write_variables(state)
    with build(g).loop(feeds={"data": [[ROW]]}) as run:
        assert len(list(run)) == 1
    p, q, accum, r, m, v = state.values()
    accum, m, v = 0.9 * accum + ROW, 0.8 * m + 0.2 * ROW, 0.9 * v + 0.1 * ROW**2
    q = q - 0.1 * (ROW + 0.9 * accum if nesterov else accum)
    r = r - 0.2 * 0.4**0.5 * (0.8 * m + 0.2 * ROW if nesterov else m) / (np.sqrt(v) + 0.01)
    assert_outputs(
        list(package_session.read_variables(state).values()), [p - 0.1 * ROW, q, accum, r, m, v]
    )


def test_a_switch_leaves_one_side_dead(build, package_session):
    g = Graph()
    x, taken = g.data("x", [2]), g.data("taken", [], "bool")
    sides = g.op("Switch", x, taken, outputs=2)
    g.op("AssignAdd", g.typed("Variable", "v", "float32", [2]), port(sides, 1))
    longer = g.op("ConcatV2", port(sides, 1), port(sides, 1), 0)
    merged = g.op("Merge", g.op("Mul", sides, 2.0), longer, outputs=2)
    graph = build(g.returns(merged, port(merged, 1)))
    package_session.write_variables({"v": np.zeros(2, "f")})
    for side, y, v in [(0, [2, 4], [0, 0]), (1, [1, 2, 1, 2], [1, 2]), (0, [2, 4], [1, 2])]:
        outputs = graph.run({"x": np.array([1, 2], "f"), "taken": np.bool_(side)})
        assert [each.tolist() for each in outputs.values()] == [y, side]
        assert package_session.read_variables(["v"])["v"].tolist() == v


def fails_on_one_side(g, kind):
    """A Switch of a vector, and what its true side computes, which fails for the vector [9]."""
    sides = g.op("Switch", g.data("x", [-1], "int64"), g.data("taken", [], "bool"), outputs=2)
    x = port(sides, 1)
    risky = {
        "index": lambda: g.op("Gather", [5, 6, 7], x),
        "division": lambda: g.op("Div", x, g.op("Sub", 9, x)),
        "shape": lambda: g.op("Reshape", g.op("Reshape", x, [2, 1]), [-1]),
        "size": lambda: g.op("Fill", g.op("ReduceSum", g.op("Sub", 2, x), [0]), 4),
    }
    return sides, risky[kind]()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("index", [5, 7]), ("division", [0, 0]), ("shape", [0, 2]), ("size", [4, 4])],
)
def test_a_dead_side_cannot_fail_the_run(build, kind, expected):
    g = Graph()
    graph = build(g.returns(g.op("Merge", *fails_on_one_side(g, kind))))
    assert graph.run({"x": [9], "taken": False})["output_0"].tolist() == [9]
    assert graph.run({"x": [0, 2], "taken": True})["output_0"].tolist() == expected
    with pytest.raises((ged.InvalidArgumentError, ged.OutOfRangeError)):
        graph.run({"x": [9], "taken": True})


def test_a_dead_tensor_is_not_returned(build):
    g = Graph()
    graph = build(g.returns(fails_on_one_side(g, "index")[1]))
    assert graph.run({"x": [1], "taken": True})["output_0"].tolist() == [6]
    with pytest.raises(ged.InvalidArgumentError, match="dead side"):
        graph.run({"x": [1], "taken": False})


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    ("outer", "inner", "i", "expected"), [(0, 0, 9, -9), (0, 1, 9, -9), (1, 0, 9, 18), (1, 1, 1, 7)]
)
def test_switches_nest_and_follow_one_another(build, known, outer, inner, i, expected):
    g = Graph()
    feeds = {"i": np.int64(i)} | ({} if known else {"a": np.bool_(outer), "b": np.bool_(inner)})
    x = g.data("i", [], "int64")
    a, b = (bool(outer), bool(inner)) if known else (g.data(each, [], "bool") for each in "ab")
    a = a if isinstance(a, str) else g.const(a)
    first = g.op("Switch", x, a, outputs=2)
    second = g.op("Switch", port(first, 1), port(g.op("Switch", b, a, outputs=2), 1), outputs=2)
    axis = g.op("Cast", 0, after(g.op("Identity", port(first, 1))), dst_type=3)
    chosen = g.op("Merge", second, g.op("GatherV2", [5, 6, 7], port(second, 1), axis))
    merged = g.op("Merge", first, g.op("Add", chosen, port(first, 1)))
    again = g.op("Switch", merged, a, outputs=2)
    graph = build(g.returns(g.op("Merge", g.op("Neg", again), port(again, 1))))
    assert graph.run(feeds)["output_0"] == expected


def random_switches(g, random, x, conditions, depth):
    """Some ops after the edge x, and a function that computes them from x and the conditions."""
    steps = []
    for _ in range(random.integers(1, 4)):
        if depth and random.random() < 0.6:
            which = random.integers(len(conditions))
            sides = g.op("Switch", x, conditions[which], outputs=2)
            edges, functions = zip(
                *(
                    random_switches(g, random, port(sides, i), conditions, depth - 1)
                    for i in (0, 1)
                ),
                strict=True,
            )
            x = g.op("Add", g.op("Merge", *edges), x)
            steps.append(lambda v, c, f=functions, i=which: f[c[i]](v, c) + v)
        else:
            term = int(random.integers(9))
            x = g.op("Sub", term, x)
            steps.append(lambda v, _, term=term: term - v)
    return x, lambda v, c: functools.reduce(lambda v, step: step(v, c), steps, v)


@pytest.mark.parametrize("seed", range(6))
def test_random_switches_take_their_live_sides(build, seed):
    g = Graph()
    x, conditions = g.data("x", [-1], "int64"), [g.data(name, [], "bool") for name in "abc"]
    y, function = random_switches(g, np.random.default_rng(seed), x, conditions, 3)
    graph, x = build(g.returns(y)), np.array([3, 50])
    for taken in itertools.product([False, True], repeat=3):
        outputs = graph.run({"x": x} | dict(zip("abc", taken, strict=True)))
        assert_array_equal(outputs["output_0"], function(x, taken))


def test_a_dead_loop_or_call_is_not_run(build):
    g = Graph()
    cond, body, picking = g.subgraph(), g.subgraph(), g.subgraph()
    cond.returns(cond.op("NotEqual", cond.argument(0), 0))
    body.returns(body.op("Sub", body.argument(0), 1))
    picking.returns(picking.op("Gather", [5, 6, 7], picking.argument(0)))
    n = g.data("n", [], "int64")
    sides = g.op("Switch", n, g.op("Greater", n, 0), outputs=2)
    loop = g.op("While", port(sides, 1), subgraphs=[cond, body])
    picked = g.op("PartitionedCall", port(sides, 1), subgraphs=[picking])
    graph = build(g.returns(g.op("Merge", sides, g.op("Add", loop, picked))))
    assert [graph.run({"n": n}, timeout=60)["output_0"] for n in (-9, 2)] == [-9, 7]


@pytest.mark.parametrize("kind", ["RefData", "Data"])
def test_a_changed_input_is_returned(build, kind):
    g = Graph()
    w, v, kept = (g.data(name, [-1], type=kind) for name in ("w", "v", "kept"))
    taken = g.data("taken", [], "bool")
    g.op("AssignAdd", w, port(g.op("Switch", kept, taken, outputs=2), 1))
    graph = build(g.returns(g.op("AssignSub", v, kept)))
    for taken in (False, True):
        outputs = graph.run({"w": ROW, "v": ROW, "kept": 3 * ROW, "taken": taken})
        assert list(outputs) == ["output_0", "updated_w"]
        assert_outputs(list(outputs.values()), [-2 * ROW, 4 * ROW if taken else ROW])


@pytest.mark.parametrize("kind", ["Data", "RefData"])
def test_a_change_through_a_reshape_is_refused(build, kind):
    g = Graph()
    flat = g.op("Reshape", g.data("w", [2, 2], type=kind), np.array([4]))
    with pytest.raises(ged.Error, match="through a reshape"):
        build(g.returns(g.op("AssignAdd", g.op("Squeeze", flat), ROW)))


def test_a_batch_norm_that_infers_changes_no_statistics(build):
    g = Graph()
    mean, variance = (g.data(name, [4], type="RefData") for name in ("mean", "variance"))
    y = g.op("BatchNormV3", X, ROW, ROW, mean, variance, is_training=False, epsilon=0.0)
    outputs = build(g.returns(y)).run({"mean": ROW, "variance": np.ones(4, "f")})
    assert_outputs(list(outputs.values()), [(X - ROW) * ROW + ROW])


def test_gelu_warns_until_its_form_is_given(build):
    g = Graph()
    x = g.data("x", [-1])
    g.returns(g.op("Gelu", x), g.op("GeluGrad", g.op("OnesLike", x), x, x))
    with pytest.warns(ged.BuildWarning, match="option gelu") as caught:
        unstated = build(g, input_shape="x:-1", dynamic_batch_size=[1, 2])
    assert len(caught) == 1
    tanh, erf = build(g, gelu="tanh"), build(g, gelu="erf")
    assert not tanh.summary.warnings
    assert not erf.summary.warnings
    of_tanh, of_erf = [-0.0036374, -0.0115842], [-0.0040497, -0.0119456]
    for graph, expected in [(unstated, of_tanh), (tanh, of_tanh), (erf, of_erf)]:
        outputs = graph.run({"x": np.float32([-3])}).values()
        assert [each.item() for each in outputs] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ged.InvalidArgumentError, match="tanh or erf"):
        build(g, gelu="exact")


def scaling(owner, index, factor):
    branch = owner.subgraph()
    return branch.returns(branch.op("Mul", branch.argument(index), factor))


@pytest.mark.parametrize(("index", "factor"), [(0, 2), (1, 3), (2, 5), (7, 5), (-1, 5)])
def test_a_case_runs_one_branch(build, index, factor):
    g = Graph()
    x, i = g.data("x", [-1]), g.data("i", [], "int32")
    by_case = g.op("Case", i, x, subgraphs=[scaling(g, 1, each) for each in (2.0, 3.0, 5.0)])
    by_if = g.op("If", i, x, subgraphs=[scaling(g, 1, 7.0), scaling(g, 1, 11.0)])
    outputs = build(g.returns(by_case, by_if)).run({"x": ROW, "i": np.int32(index)})
    assert_outputs(list(outputs.values()), [factor * ROW, (7 if index else 11) * ROW])


def test_switch_n_goes_by_index(build):
    g = Graph()
    sides = g.op("SwitchN", g.data("x", [4]), g.data("i", [], "int64"), outputs=3)
    graph = build(
        g.returns(g.op("Merge", *(g.op("Add", port(sides, i), float(i)) for i in range(3))))
    )
    for i in range(3):
        assert_array_equal(graph.run({"x": ROW, "i": np.int64(i)})["output_0"], ROW + i)


@pytest.mark.parametrize("count", [0, 5])
def test_a_while_calls_a_function(build, count):
    g = Graph()
    cond, body = g.subgraph(), g.subgraph()
    cond.returns(cond.op("GreaterEqual", cond.argument(0), 1))
    doubled = body.op("PartitionedCall", body.argument(1), subgraphs=[scaling(g, 0, 2.0)])
    body.returns(body.op("Sub", body.argument(0), 1), doubled)
    loop = g.op(
        "While", g.data("n", [], "int64"), g.data("x", [4]), outputs=2, subgraphs=[cond, body]
    )
    outputs = build(g.returns(port(loop, 1))).run({"n": np.int64(count), "x": ROW})
    assert_array_equal(outputs["output_0"], ROW * 2**count)


def test_a_file_constant_lies_beside_the_model(build, gectl, tmp_path):
    g = Graph()
    w = g.op("FileConstant", file_path="/exported/here/w", shape=[3, 4], dtype=DT_FLOAT)
    (tmp_path / "w").write_bytes(X.tobytes())
    assert_array_equal(build(g.returns(g.op("Relu", w))).run()["output_0"], np.maximum(X, 0))
    gectl("run", tmp_path / "export.air", "--out", tmp_path)
    assert_array_equal(np.load(tmp_path / "output_0.npy"), np.maximum(X, 0))


def test_a_file_constant_may_be_part_of_its_file(build, tmp_path):
    g = Graph()
    w = g.op("FileConstant", file_path="w", shape=[4], dtype=DT_FLOAT, offset=16, length=16)
    (tmp_path / "w").write_bytes(X.tobytes())
    assert_array_equal(build(g.returns(g.op("Neg", w))).run()["output_0"], -X[1])


def test_gears_fill_unknown_extents(build):
    g = Graph()
    graph = build(
        g.returns(g.op("Relu", g.data("x", [-2]))), input_shape="x:-1,4", dynamic_batch_size=[1, 3]
    )
    assert graph.run({"x": X}).gear == (3,)


def test_a_size_may_be_fed_as_a_list_of_one(gectl, tmp_path):
    g = Graph()
    size = g.data("size", [], "int64")
    g.returns(g.op("Reshape", g.data("x", [-1, 4]), g.op("Pack", g.op("Mul", size, 2), -1)))
    np.save(tmp_path / "input_0.npy", [3])
    np.save(tmp_path / "input_1.npy", X)
    gectl("run", g.save(tmp_path), "--data", tmp_path, "--out", tmp_path)
    assert_outputs(numbered(tmp_path, "output"), [X.reshape(6, 2)])


def test_outputs_have_the_types_that_torchair_lists(build):
    g = Graph()
    norm = g.op("LayerNormV4", g.data("x", [1, 2], "float16"), [2], outputs=3)
    set_attribute(g.graph, "_output_dtypes", [DT_FLOAT16, DT_FLOAT])
    outputs = build(g.returns(port(norm, 1), port(norm, 1))).run({"x": np.float16([[1, 4]])})
    assert_outputs(list(outputs.values()), [np.float16([[2.5]]), np.float32([[2.5]])])


def calls_itself(g):
    inner = g.subgraph()
    inner.returns(inner.op("PartitionedCall", subgraphs=[inner]))
    return g.op("PartitionedCall", subgraphs=[inner])


REFUSALS = {
    r'ge\.Frobnicate \(node "f"\)': lambda g: g.op("Frobnicate", X, name="f"),
    r"\(Enter\): TensorFlow 1 loop frames": lambda g: g.op("Enter", X),
    r'the edge "nobody:0" has no producer': lambda g: g.op("Relu", "nobody:0"),
    r"has no output 1": lambda g: g.op("Relu", port(g.const(X), 1)),
    r"a queue cannot be read on one side": lambda g: g.op(
        "GetNext", after(g.op("Identity", g.op("Switch", X, True, outputs=2)))
    ),
    r"on a cycle": lambda g: g.op("Relu", "r:0", name="r"),
    r"attribute alpha is not supported": lambda g: g.op("Relu", X, alpha=1.0),
    r"shrink_axis_mask": lambda g: g.op("StridedSliceV2", X, 0, 1, shrink_axis_mask=1),
    r"\(Const\): it has no value": lambda g: g.op("Const"),
    r"divisor_override": lambda g: g.op("AvgPoolV2", X[None], ksize=[1] * 4, divisor_override=2),
    r"must be i32 or i64": lambda g: g.op("IndexByTensor", X, ROW[:3] > 0, indices_mask=[1]),
    r"reach beyond the updates": lambda g: g.op("ScatterElements", ROW, [0, 1], ROW[:1]),
    r"does not give 2 results": lambda g: g.op("Unpack", X, num=2, outputs=2),
    r"nested past the limit": calls_itself,
    r"input 7 is not supported": lambda g: g.op(
        "FusedInferAttentionScore", *[X[None]] * 3, *[""] * 4, ROW, num_heads=1
    ),
    r"only send or receive": lambda g: g.op("HcomReceive", src_rank=0),
    r"does not divide among 2": lambda g: g.op("HcomReduceScatter", X, rank_size=2),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_its_cause(build, message):
    g = Graph()
    with pytest.raises(ged.Error, match=message):
        build(g.returns(REFUSALS[message](g)))
