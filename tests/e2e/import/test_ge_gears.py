"""GE IR that GraphEngine has already copied for its gears, in both of its forms."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ged
from ge_models import Graph, after, port, set_attribute

GEARS = [1, 2, 5]
W = np.arange(12, dtype="f").reshape(4, 3) / 7


@pytest.fixture
def build(package_session, tmp_path):
    return lambda graph, **options: package_session.build(graph.save(tmp_path), **options)


def selector(g, dtype="int64", name="ascend_mbatch_shape_data"):
    return g.data(name, [1], dtype)


def switch(g, data, chosen, *, gears=GEARS, values=None, shape=(4,), **changes):
    """The results of a SwitchN, for each gear."""
    attributes = {"mbatch_dynamic_type": 1, "user_designate_shape_order": ["x"]} | changes
    edge = g.op("SwitchN", data, chosen, outputs=len(gears), **attributes)
    for output, n, value in zip(g.graph.op[-1].output_desc, gears, values or gears, strict=True):
        set_attribute(output, "switch_pred_value", list(np.atleast_1d(value).tolist()))
        set_attribute(output, "combined_dynamic_dims", [n, *shape])
    return [port(edge, gear) for gear in range(len(gears))]


def merge(g, *edges):
    return g.op("Merge", *edges, outputs=2, **{"mbatch-inserted-node": True})


def copy_of_gear(g, x, w, gear):
    """Each gear computes something else, so that a test sees which ran."""
    flat = g.op("Reshape", g.op("MatMul", x, w), [GEARS[gear] * 3])
    return g.op("Add", flat, float(gear))


def expected(x):
    return np.tanh((x @ W).ravel() + GEARS.index(len(x)))


def inline_form(declared=(5, 4), shape=(4,)):
    g = Graph()
    sides, w = switch(g, g.data("x", declared), selector(g), shape=shape), g.const(W)
    copies = [copy_of_gear(g, x, w, gear) for gear, x in enumerate(sides)]
    return g.returns(g.op("Tanh", merge(g, *copies)))


def gear_case(g, branches, *arguments):
    index = g.op("MapIndex", selector(g, "int32"), np.array(GEARS, "int32"))
    return g.op("Case", index, *arguments, subgraphs=branches, _batch_num=len(branches))


def case_form():
    g = Graph()
    branches = [g.subgraph() for _ in GEARS]
    for gear, b in enumerate(branches):
        b.returns(copy_of_gear(b, b.argument(1, [GEARS[gear], 4]), b.argument(2), gear))
    return g.returns(g.op("Tanh", gear_case(g, branches, g.data("x", [5, 4]), g.const(W))))


FORMS = {
    "SwitchN": inline_form,
    "SwitchN with open extents": lambda: inline_form((-1, 4), shape=()),
    "Case": case_form,
}


def rows(count):
    return np.linspace(-1, 0.5, count * 4, dtype="f").reshape(count, 4)


@pytest.mark.parametrize("form", FORMS)
def test_a_run_takes_the_gear_of_its_shapes(build, form):
    graph = build(FORMS[form]())
    assert [each.name for each in graph.summary.inputs] == ["x"]
    for n in GEARS:
        result = graph.run({"x": rows(n)})
        assert result.gear == (n,)
        assert_allclose(result["output_0"], expected(rows(n)), rtol=1e-5, atol=1e-6)
    with pytest.raises(ged.Error, match="gear"):
        graph.run({"x": rows(3)})


@pytest.mark.parametrize("form", FORMS)
def test_gectl_runs_a_gear_from_data(gectl, tmp_path, form):
    np.save(tmp_path / "input_0.npy", rows(2))
    model = FORMS[form]().save(tmp_path)
    report = json.loads(gectl("run", model, "--data", tmp_path, "--out", tmp_path, "--json").stdout)
    assert [int(value) for value in report["gear"]["values"]] == [2]
    assert_allclose(np.load(tmp_path / "output_0.npy"), expected(rows(2)), rtol=1e-5, atol=1e-6)


def test_a_dump_shows_the_labels_and_then_one_switch(gectl, tmp_path):
    gectl("compile", inline_form().save(tmp_path), "--dump", tmp_path / "ir")
    (labelled,) = [each.read_text() for each in (tmp_path / "ir").glob("*batch?labels*")]
    (switched,) = [each.read_text() for each in (tmp_path / "ir").glob("*multi?batch*")]
    assert "= SwitchN " in labelled
    assert "= StreamSwitchN " not in labelled
    assert "= SwitchN " not in switched
    assert switched.count("= StreamSwitchN ") == 1
    for text in labelled, switched:
        assert 'label="stream_label_batch_2" batch=2' in text


def test_two_inputs_share_the_gears(build):
    g = Graph()
    x, y, chosen = g.data("x", [5, 4]), g.data("y", [5]), selector(g)
    order = {"user_designate_shape_order": ["y", "x"]}
    pairs = zip(switch(g, x, chosen, **order), switch(g, y, chosen, shape=(), **order), strict=True)
    copies = [g.op("Add", g.op("ReduceSum", a, 1), b) for a, b in pairs]
    graph = build(g.returns(merge(g, *copies), chosen))
    for n in GEARS:
        total, values = graph.run({"x": rows(n), "y": np.arange(n, dtype="f")}).values()
        assert_allclose(total, rows(n).sum(1) + np.arange(n), atol=1e-6)
        assert_array_equal(values, [n])


def counting_inline():
    """Only a control edge puts each update into its gear."""
    g = Graph()
    count = g.typed("Variable", "count", "float32", [])
    pivots = [g.op("Identity", x) for x in switch(g, g.data("x", [5, 4]), selector(g))]
    steps = [g.op("AssignAdd", count, 10.0**gear, after(x)) for gear, x in enumerate(pivots)]
    return g.returns(merge(g, *steps))


def counting_case():
    g = Graph()
    branches = [g.subgraph() for _ in GEARS]
    for gear, b in enumerate(branches):
        b.argument(1, [GEARS[gear], 4])
        b.returns(b.op("AssignAdd", b.typed("Variable", "count", "float32", []), 10.0**gear))
    return g.returns(gear_case(g, branches, g.data("x", [5, 4])))


@pytest.mark.parametrize("form", [counting_inline, counting_case])
def test_only_the_chosen_gear_changes_a_variable(build, package_session, form):
    graph = build(form())
    package_session.write_variables({"count": np.float32(0)})
    totals = [graph.run({"x": rows(n)})["output_0"] for n in (5, 1, 2, 1)]
    assert totals == [100, 101, 111, 112]
    assert package_session.read_variables(["count"])["count"] == 112


def test_a_gear_may_hold_control_flow_and_sizes_from_data(build):
    g = Graph()
    x, count = g.data("x", [5, 4]), g.data("count", [], "int64")
    copies = []
    for gear, side in enumerate(switch(g, x, selector(g))):
        then, otherwise = g.subgraph(), g.subgraph()
        then.returns(then.op("ReduceSum", then.argument(1), [0, 1]))
        otherwise.returns(otherwise.const(-1.0))
        total = g.op("If", count, side, subgraphs=[then, otherwise])
        copies.append(g.op("Fill", g.op("Add", count, [gear], after(total)), total))
    graph = build(g.returns(merge(g, *copies)))
    for gear, n in enumerate(GEARS):
        for count in 0, 2:
            y = graph.run({"x": rows(n), "count": np.int64(count)})["output_0"]
            assert_allclose(y, np.full(count + gear, rows(n).sum() if count else -1), rtol=1e-5)


def second_switch(selector_name=None, **changes):
    def make(g, x, chosen):
        other = selector(g, name=selector_name) if selector_name else chosen
        switch(g, g.const(1.0), other, **changes)
        return merge(g, *switch(g, x, chosen))

    return make


def crossed(wrap):
    def make(g, x, chosen):
        a, b, c = switch(g, x, chosen)
        return merge(g, g.op("Relu", a, wrap(g.op("Relu", b))), b, c)

    return make


def one_switch(**changes):
    return lambda g, x, chosen: merge(g, *switch(g, x, chosen, **changes))


REFUSALS = {
    "its selector differs": second_switch("another"),
    "its type differs": second_switch(mbatch_dynamic_type=3),
    "its order differs": second_switch(user_designate_shape_order=["x", "unused"]),
    "its table of values differs": second_switch(values=[1, 2, 6]),
    "gears, and another node has": second_switch(gears=[1, 2]),
    "its type is 0": one_switch(mbatch_dynamic_type=0),
    "must list each input that has gears": one_switch(user_designate_shape_order=[]),
    "user_designate_shape_order is no input": one_switch(user_designate_shape_order=["z"]),
    "has another length in output 1": one_switch(values=[1, [2, 2], 5]),
    "gear 1 is a duplicate of gear 0": one_switch(values=[1, 1, 5]),
    "no run could tell them apart": one_switch(gears=[5, 5], values=[1, 2]),
    'no shape that fits input "x"': one_switch(shape=(4, 4)),
    "must have 2 to 100 gears": one_switch(gears=[5]),
    "must be a Data": lambda g, x, _: merge(g, *switch(g, x, g.const([1]))),
    "it is in gear 0, and node .* belongs to another gear, 1": crossed(after),
    "belongs to another gear": crossed(lambda edge: edge),
    "without a Merge": lambda g, x, chosen: switch(g, x, chosen)[1],
    "Merge .* belongs to another gear": lambda g, x, s: merge(g, *switch(g, x, s)[::-1]),
    "it has 2 inputs for 3 gears": lambda g, x, s: merge(g, *switch(g, x, s)[:2]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_an_inconsistent_graph_is_refused(build, message):
    g = Graph()
    x, _, chosen = g.data("x", [5, 4]), g.data("unused", [2]), selector(g)
    with pytest.raises(ged.Error, match=message):
        build(g.returns(REFUSALS[message](g, x, chosen)))


def test_a_gear_option_is_refused_for_it(build):
    with pytest.raises(ged.Error, match="brings its own gears"):
        build(inline_form(), input_shape="x:-1,4", dynamic_batch_size=GEARS)


def test_a_gear_may_hold_a_switch(build):
    g = Graph()
    x, i = g.data("x", [5, 4]), g.data("i", [], "int64")
    results = []
    for own in switch(g, x, selector(g)):
        sides = g.op("Switch", own, g.op("Less", i, 4), outputs=2)
        column = g.op("GatherV2", port(sides, 1), g.op("Pack", i), 1)
        results.append(g.op("ReduceSum", g.op("Merge", sides, column), [1]))
    graph = build(g.returns(merge(g, *results)))
    assert_allclose(graph.run({"x": W.T[:2], "i": 1})["output_0"], W[1, :2])
    assert_allclose(graph.run({"x": W.T[:1], "i": 9})["output_0"], W.T[:1].sum(1), 1e-6)


def test_an_input_is_not_changed_within_a_gear(build):
    g = Graph()
    copies = switch(g, g.data("x", [5, 4], type="RefData"), selector(g))
    with pytest.raises(ged.UnimplementedError, match="cannot be changed within a gear"):
        build(g.returns(merge(g, *(g.op("AssignAdd", x, 1.0) for x in copies))))
