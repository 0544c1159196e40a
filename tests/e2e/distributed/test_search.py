"""parallel=auto serves graphs that only infer, whatever is known of their shapes."""

import onnx
import pytest

import ged
from deployed import classifier, training
from onnx_models import assert_same, floats, reference


@pytest.mark.parametrize(
    ("image", "options", "shapes"),
    [
        ("5,3,11,6", {"devices": 1}, [(5, 11)]),
        ("1,3,64,6", {"devices": 4}, [(1, 64)]),
        ("6,3,11,6", {"devices": 3, "cut": "h"}, [(6, 11)]),
        ("n,3,h,6", {"devices": 3}, [(5, 11), (1, 4)]),
        (
            "n,3,11,6",
            {"devices": 2, "input_shape": "x:-1,3,11,6", "dynamic_batch_size": "1,8"},
            [(8, 11), (1, 11)],
        ),
    ],
)
def test_any_graph_gets_a_plan_with_its_result(package_session, tmp_path, image, options, shapes):
    path = classifier(tmp_path, image)
    with package_session.build(path, parallel="auto", **options) as graph:
        assert graph.plan().search.candidates[0].compiled
        for batch, height in shapes:
            inputs = {"x": floats(batch, 3, height, 6)}
            assert_same(list(graph.run(inputs).values()), reference(onnx.load(path), inputs))
        with package_session.build(path, **options) as plain:
            assert graph.summary.estimate.step_seconds <= plain.summary.estimate.step_seconds


def test_degrees_that_the_graph_cannot_take_are_refused_as_without_it(package_session, tmp_path):
    with pytest.raises(ged.InvalidArgumentError, match="micro_batches is 9"):
        package_session.build(training(tmp_path), devices=2, parallel="auto", micro_batches=9)


def test_two_compiles_give_one_plan_and_a_dump_shows_it(gectl, tmp_path):
    flags = ("compile", training(tmp_path), "--devices", 4, "--parallel", "auto")
    gectl(*flags, "-o", tmp_path / "first")
    gectl(*flags, "-o", tmp_path / "second", "--dump", tmp_path / "dump")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert any((tmp_path / "dump").iterdir())
