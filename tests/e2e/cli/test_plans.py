"""Plans: stored ones, their web page, what they keep, and the placement by itself."""

import html
import json
import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ged
from api import linear
from browser import rendered
from onnx_models import parse
from programs import BIN, ROOT

DATA = ROOT / "tests" / "data"
HOSTILE = '</script><img src=x onerror="document.body.remove()"> é'


def test_a_plan_of_format_1_still_runs(gectl, tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
    np.save(tmp_path / "input_0.npy", x)
    model, plan = DATA / "format_1.onnx", DATA / "format_1.plan"
    gectl("run", model, "--plan", plan, "--data", tmp_path, "--out", tmp_path)
    w = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    expected = np.cumsum(np.maximum(x @ w, 0), axis=1) + x
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), expected, strict=True)


@pytest.mark.parametrize(("rows", "trips"), [(1, 3), (3, 2), (3, 0)])
def test_a_plan_of_format_2_still_runs(gectl, tmp_path, rows, trips):
    """It has gears of 1 and 3 rows, each with a loop that carries and collects."""
    x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2) - 2
    np.save(tmp_path / "input_0.npy", x)
    np.save(tmp_path / "input_1.npy", np.int64(trips))
    model, plan = DATA / "format_2.onnx", DATA / "format_2.plan"
    gectl("run", model, "--plan", plan, "--data", tmp_path, "--out", tmp_path)
    w = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    states = [x]
    for _ in range(trips):
        states.append(states[-1] @ w + x)
    collected = np.maximum(np.stack(states)[1:], 0)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), states[-1], strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "output_1.npy"), collected, strict=True)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("rows", [4, "n"])
def test_the_page_shows_modelled_times_only_for_known_shapes(gectl, tmp_path, rows, devices):
    model, page = tmp_path / "m.onnx", tmp_path / "m.html"
    onnx.save(linear(np.ones((64, 64), "f"), rows), model)
    gectl("compile", model, "--html", page, "--devices", devices)
    shown = rendered(page, tmp_path).partition('<div id="tables">')[0]
    assert "<dt>Kernels</dt>" in shown
    assert ("<dt>Modelled time</dt>" in shown) == (rows == 4)
    assert bool(re.search(r"<td>[\d.]+ (ns|µs|ms)<", shown)) == (rows == 4 and devices == 2)


def test_the_page_shows_names_as_text_and_the_passes(gectl, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "x"], [HOSTILE], name=HOSTILE),
        helper.make_node("Softmax", [HOSTILE], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [16, 16]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y])
    model, plan, page = (tmp_path / name for name in ("m.onnx", "m.plan", "m.html"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), model)

    gectl("compile", model, "-o", plan, "--html", page)
    assert not re.search(r"https?:|<img", page.read_text())
    shown = rendered(page, tmp_path)
    assert f"<td>{html.escape(HOSTILE, quote=False)}</td><td>1 KiB</td>" in shown
    assert "<td>verify</td>" in shown

    gectl("inspect", plan, "--html", page)
    shown = rendered(page, tmp_path)
    assert "<dt>Kernels</dt><dd>2</dd>" in shown
    assert "<td>verify</td>" in shown

    times = (tmp_path / "m.plan.times").read_bytes()
    gectl("compile", model, "-o", plan, "--disable_reuse_memory")
    for unusable in (times, b"\xff"):
        (tmp_path / "m.plan.times").write_bytes(unusable)
        gectl("inspect", plan, "--html", page)
        assert '"passes":[]' in page.read_text()


def pack(tmp_path, table, capacity):
    (tmp_path / "t.csv").write_bytes(table.encode())
    command = [BIN / "bench_pack", tmp_path / "t.csv", str(capacity)]
    return subprocess.run(command, capture_output=True, text=True)


def test_bench_pack_adds_offsets_or_says_why_not(tmp_path):
    table = "\ufeffSize,id,lower,upper\r\n4,a,0,2\r\n\r\n8, b ,1,3\r\n4,c,2,4\r\n"
    done = pack(tmp_path, table, 12)
    assert done.returncode == 0
    header, *rows = done.stdout.splitlines()
    assert header == "Size,id,lower,upper,offset"
    assert [int(row.split(",")[-1]) for row in rows] in ([0, 4, 0], [8, 0, 8])

    for text, capacity, complaint in [
        ("id,lower,upper,size\ra,0,1,1,024\r", 9, "5 fields"),
        (table, 11, "takes 12"),
        ("id;lower;upper;size\n", 1, "no column lower"),
        ("id,lower,upper,size\na,0,1,1.5\n", 9, 't.csv: row 2: size is "1.5"'),
    ]:
        done = pack(tmp_path, text, capacity)
        assert done.returncode == 1
        assert complaint in done.stderr


ASSIGNING = """v = ged.Variable <name = "v", dtype = 1, shape = [2]> ()
               n = Neg (v)
               [update] = ged.Assign (v, n)"""


def test_an_assignment_is_refused_and_not_dropped_with_an_unused_owner(package_session):
    branch = "g () => (float[2] n) { " + ASSIGNING + " }"
    model = parse(f"""m (float[2] x) => (float[2] y) <bool yes = {{1}}> {{
        y = Neg (x)
        unused = If <then_branch = {branch}, else_branch = {branch}> (yes) }}""")
    with pytest.raises(ged.Error, match="may not be in a subgraph"):
        package_session.build(model.SerializeToString())

    model = parse(f"""m (float[2] x) => (float[2] y) {{ y = Neg (x)  unused = local.f (x) }}
        <domain: "local", opset_import: ["" : 18]> f (x) => (n) {{ {ASSIGNING} }}""")
    with pytest.raises(ged.Error, match="holds an Assign"):
        package_session.build(model.SerializeToString())


def test_reports_and_the_page_show_the_ranks(gectl, tmp_path):
    nodes = [helper.make_node("MatMul", [HOSTILE, "w"], ["y"])]
    shapes = {HOSTILE: [7, 16], "w": [16, 16], "y": [7, 16]}
    *inputs, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    graph = helper.make_graph(nodes, "g", inputs, [y])
    model, plan, page = (tmp_path / name for name in ("m.onnx", "m.plan", "m.html"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), model)

    built = gectl("compile", model, "--devices", "3", "-o", plan, "--html", page, "--json")
    ranks = json.loads(built.stdout)["deployment"]["ranks"]
    assert [(r["count"], r["rows"], r["returns_results"]) for r in ranks] == [
        (1, [{"first": 0, "count": 3}], True),
        (2, [{"first": 3, "count": 2}], False),
    ]
    assert [r["figures"]["traffic_bytes"] for r in ranks] == [4 * 64, 5 * 64]
    text = gectl("inspect", plan).stdout
    assert re.search(
        r"modelled.*\n.*\n +0 +0 +0 +0-2 .*returns results\n +1-2 +1-2 +0 +2 each", text
    )
    shown = rendered(page, tmp_path)
    assert f"<th>Rows of {html.escape(HOSTILE, quote=False)}</th>" in shown
    assert "<option>1 to 2</option>" in shown
