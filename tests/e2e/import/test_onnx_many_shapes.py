"""Operators whose pads, tables or loops follow from open extents: one build, and many shapes."""

import itertools

import numpy as np
import pytest

from onnx_models import assert_same, floats, parse, reference

IMAGES = [(1, 2, 5, 5), (3, 2, 6, 9), (2, 2, 7, 8), (1, 2, 12, 10), (2, 2, 8, 11)]


def window_bodies():
    paddings = ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', "pads = [1, 0, 1, 1]"]
    for padding in paddings:
        window = f"kernel_shape = [3, 2], strides = [2, 2], {padding}"
        yield f"y = Conv<{window}>(x, w)"
        yield f"y = ConvTranspose<{window}>(x, w)"
        yield f"y = LpPool<{window}>(x)"
    for padding, ceil in itertools.product(["pads = [0, 0, 0, 0]", paddings[-1]], (0, 1)):
        window = f"kernel_shape = [3, 2], strides = [2, 3], {padding}, ceil_mode = {ceil}"
        yield f"z, y = MaxPool<{window}>(x)"
        yield f"y = AveragePool<{window}, count_include_pad = 1>(x)"


def resize_bodies():
    modes = ['mode = "nearest"', 'mode = "linear"', 'mode = "cubic", antialias = 1']
    transforms = ["half_pixel", "align_corners", "asymmetric"]
    for mode, transform in itertools.product(modes, transforms):
        resize = f'y = Resize<{mode}, coordinate_transformation_mode = "{transform}">'
        for scales in ("1, 1, 2, 3", "1, 1, 0.5, 1.5", "1, 1, 1.1, 0.7"):
            yield f's = Constant<value = float[4] {{{scales}}}>() {resize}(x, "", s)'
        fixed = "a = Shape<end = 2>(x) b = Constant<value_ints = [3, 10]>()"
        yield f'{fixed} s = Concat<axis = 0>(a, b) {resize}(x, "", "", s)'


def assert_every_shape_matches(session, model, feeds):
    with session.build(model.SerializeToString()) as graph:
        for inputs in feeds:
            assert_same(list(graph.run(inputs).values()), reference(model, inputs))


@pytest.mark.parametrize("body", [*window_bodies(), *resize_bodies()])
def test_images(package_session, body):
    model = parse(f"g (float[n, 2, h, v] x, float[2, 2, 3, 2] w) => (y) {{ {body} }}", 19)
    feeds = [{"x": floats(*shape), "w": floats(2, 2, 3, 2)} for shape in IMAGES]
    assert_every_shape_matches(package_session, model, feeds)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrences(package_session, op, gates):
    weights = {"w": floats(2, gates * 4, 3), "r": floats(2, gates * 4, 4)}
    model = parse(
        f"g (float[t, n, 3] x, float[2, {gates * 4}, 3] w, float[2, {gates * 4}, 4] r, int32[n] l)"
        f'=> (y, h) {{ y, h = {op}<hidden_size = 4, direction = "bidirectional">(x, w, r, "", l) }}'
    )
    feeds = [
        {"x": floats(max(lengths), len(lengths), 3), "l": np.int32(lengths), **weights}
        for lengths in ([1], [5, 2, 4], [40, 40])
    ]
    assert_every_shape_matches(package_session, model, feeds)


def test_einsum_broadcasts_open_extents(package_session):
    model = parse(
        "g (float[a, b, c] p, float[d, e, f] q) => (y)"
        '{ y = Einsum<equation = "...ij,...jk->...ki">(p, q) }'
    )
    feeds = [{"p": floats(a, 2, 3), "q": floats(d, 3, 4)} for a, d in ((1, 5), (5, 1), (2, 2))]
    assert_every_shape_matches(package_session, model, feeds)


def test_max_pool_keeps_nan(package_session):
    x = floats(1, 70, 4, 6)
    x[0, np.arange(70), np.arange(70) % 4, np.arange(70) % 6] = np.nan
    model = parse("g (float[1, 70, 4, 6] x) => (y) { y = MaxPool<kernel_shape = [3, 3]>(x) }")
    with package_session.build(model.SerializeToString()) as graph:
        expected = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).max((4, 5))
        np.testing.assert_array_equal(graph.run({"x": x})["y"], expected)


def test_a_detector_may_find_nothing(package_session):
    model = parse(
        """g (float[1, n, 4] boxes, float[1, 1, n] scores, float[1, 2, 6, 6] x) => (y, kinds)
        <int64 most = {9}, float overlap = {0.5}, float least = {0}, int64 box = {2}, int64 o = {0}>
        {
          taken = NonMaxSuppression(boxes, scores, most, overlap, least)
          places = Gather<axis = 1>(taken, box)
          images = Gather<axis = 1>(taken, o)
          all = Gather(boxes, o)
          regions = Gather(all, places)
          y = RoiAlign<output_height = 2>(x, regions, images)
          kinds = Unique(images)
        }"""
    )
    boxes = np.abs(floats(1, 30, 4)) + np.float32([0, 0, 3, 3])
    feeds = [
        {"boxes": boxes[:, :count], "scores": floats(1, 1, count) + lift, "x": floats(1, 2, 6, 6)}
        for count, lift in ((30, 0), (30, -9), (0, 0), (1, 9))
    ]
    assert_every_shape_matches(package_session, model, feeds)
