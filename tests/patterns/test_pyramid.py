"""A pyramid's description is evaluated by its definition, and compared with the original nodes."""

import copy
import itertools
from contextlib import suppress

import numpy as np
import pytest
from onnx import ValueInfoProto, numpy_helper

from gsrewrite.passes.find import survey
from gsrewrite.patterns import pyramid
from gsrewrite.patterns.expressions import OPERATIONS, Arithmetic, Leaf, select
from gsrewrite.patterns.matcher import Matcher, Mismatch
from tests.support import need, pyramids, run
from tests.support.idioms import to_float16


def attempts(model):
    ((scope, samplers),) = survey(model, numpy_helper.to_array).descriptions().items()
    roots = [i for i, node in enumerate(scope.body.node) if node.op_type == "Concat"]
    return [(Matcher(scope, samplers), root) for root in roots]


def evaluate(x, values, dims):
    if isinstance(x, Arithmetic):
        return OPERATIONS[x.op_type](*(evaluate(y, values, dims) for y in (x.left, x.right)))
    return select(x, values[x.tensor.name], dims).astype(float) if isinstance(x, Leaf) else x


def look_up(found, values):
    """Linear interpolation with zeros padding, as a sum over all pixels."""
    levels, dims = [], found.levels[0].sampler.grid.dims[:-1]
    for level, scales, shifts in zip(found.levels, found.scales, found.shifts):
        image, weights = values[level.sampler.image.name], []
        for axis, size in enumerate(image.shape[:1:-1]):
            centre = np.ravel(evaluate(found.centre[axis], values, dims)) + np.zeros(len(image))
            points = np.add.outer(scales[axis] * centre + shifts[axis], found.window[axis].pixels)
            weights.append((1 - abs(points[..., None] - np.arange(size))).clip(0))
        levels.append(np.einsum("nchw,nxw,nyh->ncxy", image, *weights))
    batch = [values[f[0].name][f[1]] if isinstance(f, tuple) else f or -1 for f in found.batch]
    letters = "l" + ("ABCD"[: len(batch)] or "n") + "cxy"
    joined = np.reshape(levels, (len(levels), *(batch or [-1]), *levels[0].shape[1:]))
    return np.einsum(f"{letters}->{''.join(found.layout)}", joined)


def assert_pyramids(model, feeds, count, atol=1e-4):
    matches = []
    for m, root in attempts(model):
        with suppress(Mismatch):
            matches.append(pyramid.match(m, root))
    assert len(matches) == count
    for match in matches:
        names, probed = sorted({*match.inputs, match.description.output.name}), copy.deepcopy(model)
        del probed.graph.output[:]
        probed.graph.output.extend(ValueInfoProto(name=name) for name in names)
        values = dict(zip(names, run(probed, feeds)))
        expected = values[match.description.output.name]
        actual = look_up(match.description, values).reshape(expected.shape)
        np.testing.assert_allclose(actual, expected, atol=atol)


@pytest.mark.parametrize(
    ("sizes", "channels", "batch"), list(itertools.product([(12, 16), (1, 16)], [1, 9], [1, "n"]))
)
def test_a_plain_pyramid(sizes, channels, batch):
    assert_pyramids(*pyramids.plain(sizes, channels, batch=batch), 1)


def test_float16():
    assert_pyramids(*pyramids.plain(dtype=np.float16), 1, atol=0.05)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ({"centres": "others"}, "share one centre"),
        ({"divisors": np.arange(1.0, 5).reshape(4, 1)}, "share one centre"),
        ({"radius": 1}, "differ in windows"),
        ({"padding": "border"}, "differ in padding"),
    ],
)
def test_what_is_nearly_a_pyramid_says_why(last, reason):
    ((m, root),) = attempts(pyramids.plain(last=last)[0])
    with pytest.raises(Mismatch, match=reason):
        pyramid.match(m, root)
    assert m.suspects == set(m.samplers)


@pytest.mark.parametrize("form", ["static", "dynamic", "simplified", "float16"])
@pytest.mark.parametrize("lookup", pyramids.LOOKUPS)
def test_each_spelling(lookup, form):
    model = pyramids.export(lookup, dynamic=form == "dynamic")
    feeds = pyramids.frames(3, 26, 20) if form == "dynamic" else pyramids.frames()
    if form == "simplified":
        model = need("onnxslim").slim(model)
    if form == "float16":
        model = to_float16(model)
    assert_pyramids(model, feeds, 2, 0.05 if form == "float16" else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("lookup", pyramids.LOOKUPS)
def test_the_dynamo_exporter(lookup):
    assert_pyramids(pyramids.export(lookup, dynamo=True), pyramids.frames(), 2)
