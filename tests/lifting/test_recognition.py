"""Which hand-written samplers are recognised, and as what."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from gsrewrite.lifting import identify
from gsrewrite.operators.grid_sample import GridSample
from gsrewrite.passes.find import survey
from tests.support import by_hand, run
from tests.support.by_hand import FLOAT, INT, Graph, Spelling


def sites(model):
    (scope,) = survey(model, numpy_helper.to_array).inferred.scopes
    return identify.find_sites(scope, ())


def site_of(how, *shapes, dynamic=False):
    (site,) = sites(by_hand.model(how, by_hand.inputs(how, *shapes)[0], dynamic))
    return site


@pytest.mark.parametrize("edges", ["padded", "masked", "clamped"])
@pytest.mark.parametrize("units", ["aligned", "unaligned"])
@pytest.mark.parametrize("shape", [(2, 3, 6, 8), (1, 1, 1, 9)])
def test_an_image_and_a_normalized_grid_make_a_grid_sample(edges, units, shape):
    how = Spelling(edges, units=units)
    sampler = site_of(how, shape).parsed.description
    assert isinstance(sampler, GridSample)
    assert (sampler.image.name, sampler.grid.name) == ("image", "grid")
    assert (sampler.padding, sampler.aligned) == (how.padding, units == "aligned")


@pytest.mark.parametrize(
    "edges, fault, where",
    [
        ("clamped", "weights after the clamp", "differs within a pixel of the edge"),
        ("clamped", "short bound", "border padding, but differs within a pixel of the edge and"),
        ("masked", "short bound", "zeros padding, but differs within a pixel of the edge"),
        ("padded", "stride", "differs inside the image"),
        ("clamped", "first image", "differs inside the image"),
        ("masked", "ceil", "differs inside the image"),  # at whole pixels, both weights are 0
    ],
)
def test_a_near_miss_is_told_where_it_differs(edges, fault, where):
    site = site_of(Spelling(edges, "Gather", fault=fault))
    assert site.parsed is None
    assert "looks like a bilinear sampler" in site.refusal and where in site.refusal


def test_a_single_point_is_probed_everywhere():
    how = Spelling("masked", fault="short bound")
    assert site_of(how, (1, 1, 60, 80), (1, 1)).parsed is None


@pytest.mark.parametrize(
    "keeps, missing",
    [
        (lambda x, y: x.to("Abs") + y.to("Abs") > 0, 0),
        (lambda x, y: x.to("Equal", x.like(-999)).to("Not"), -999),
        (lambda x, y: y < 1e5, 3e5),
    ],
)
def test_a_mask_of_missing_points_is_kept(keeps, missing):
    how = Spelling("clamped", units="pixels", planes=True)
    g = Graph(by_hand.inputs(how, (1, 1, 60, 80), (1, 2))[0])
    g.feeds["u"][..., 0] = g.feeds["v"][..., 0] = missing
    planes = [g.input("u"), g.input("v")]
    y = by_hand.sample(g, g.input("image"), planes, (1, 1, 60, 80), (1, 2), how)
    (site,) = sites(model := g.model(y * keeps(*planes).cast(FLOAT), 4))
    assert run(model, g.feeds)[0].flat[0] == 0
    assert site.parsed and site.proto.output == [y.name]


def test_a_sampler_that_masks_pixels_by_their_value_is_a_near_miss():
    site = site_of(Spelling(fault="valid depth"))
    assert site.parsed is None and "tests the pixels' values" in site.refusal


def test_a_bound_that_holds_at_one_size_only_is_a_near_miss_with_dynamic_shapes():
    how = Spelling("clamped", fault="traced bound")
    assert site_of(how, (1, 2, 6, 6)).parsed
    assert site_of(how, (1, 2, 6, 6), dynamic=True).parsed is None


@pytest.mark.parametrize("step, lifted", [(2, True), (3, False)])
def test_an_image_size_may_be_computed_from_the_models_input(step, lifted):
    """As the dynamo exporter does behind a Conv or a pooling."""
    g = Graph(by_hand.inputs(Spelling())[0], dynamic=True)
    n, c, *sizes = g.sizes(g.input("image"), (2, 3, 6, 8))
    image = g.input("image").to("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    planes = [g.input("grid").to("Gather", k, axis=3) for k in range(2)]
    points = g.sizes(g.input("grid"), (2, 4, 5))[1:]
    y = by_hand.sample(g, image, planes, [n, c, *(x / step for x in sizes)], points, Spelling())
    (site,) = sites(g.model(y, 4))
    assert bool(site.parsed) == lifted


def test_a_position_that_ends_in_plus_one_is_not_the_second_corner():
    how = Spelling("masked", units="pixels")
    g = Graph(by_hand.inputs(how, points=(20,))[0])
    x, y = (g.input("grid").to("Gather", k, axis=2) for k in range(2))
    sampled = by_hand.sample(g, g.input("image"), [x, y + 1], (2, 3, 6, 8), (20,), how)
    (site,) = sites(g.model(sampled, 3))
    assert site.parsed.description.maps == ((1, 0), (1, 1))


def test_a_sampler_that_widens_its_pixels_is_named():
    g = Graph(by_hand.inputs(how := Spelling("clamped", fault="float32"))[0])
    g.feeds["image"] = g.feeds["image"].astype(np.float16)
    planes = [g.input("grid").to("Gather", k, axis=3) for k in range(2)]
    y = by_hand.sample(g, g.input("image"), planes, (2, 3, 6, 8), (4, 5), how)
    (site,) = sites(g.model(y, 4))
    assert site.parsed is None and "changes the pixels' type" in site.refusal


@pytest.mark.parametrize(
    "batch, u, v, lifted",
    [
        ("n", ["n", "a", "b"], ["n", "a", "b"], True),
        ("n", ["n", 1, "b"], ["n", "a", 1], False),  # rows and columns, as for a crop
        ("m", ["n", "a", "b"], ["n", "a", "b"], False),  # one image may serve many grids
    ],
)
def test_sizes_that_may_broadcast_are_not_taken_as_equal(batch, u, v, lifted):
    g = Graph({}, dynamic=True)
    model = g.model(by_hand.indexed(g, g.input("image"), g.input("u"), g.input("v"), (6, 8)), 3)
    for name, shape in {"image": [batch, 6, 8], "u": u, "v": v}.items():
        model.graph.input.append(helper.make_tensor_value_info(name, FLOAT, shape))
    (site,) = sites(model)
    assert bool(site.parsed) == lifted


def test_one_odd_entry_in_a_large_constant_is_not_passed_over():
    feeds = by_hand.inputs(Spelling(), points=(300, 400))[0]
    g, scale = Graph(feeds), np.ones((2, 300, 400, 2), np.float32)
    scale[1, 123, 45, 0] = 2
    planes = [(g.input("grid") * scale).to("Gather", k, axis=3) for k in range(2)]
    y = by_hand.sample(g, g.input("image"), planes, (2, 3, 6, 8), (300, 400), Spelling())
    (site,) = sites(g.model(y, 4))
    assert "grid" not in [tensor.name for tensor in site.parsed.description.coordinates]


def test_a_huge_sampler_is_probed_without_its_tensors():
    shape, points = (8, 256, 4096, 4096), (4096, 4096)  # 137 GB in, and as much out
    blank = np.zeros((), np.float32)
    feeds = {
        "image": np.broadcast_to(blank, shape),
        "grid": np.broadcast_to(blank, (8, *points, 2)),
    }
    (site,) = sites(by_hand.model(Spelling(), feeds))
    assert str(site.parsed.description) == "4-D linear/zeros"


def test_other_gathers_are_never_probed(monkeypatch):
    monkeypatch.delattr(identify, "trials")
    g = Graph({"table": np.zeros((9, 4), np.float32), "x": np.zeros((5, 1), np.float32)})
    low = g.input("x").to("Floor")
    nearest = g.input("table").to("Gather", low.cast(INT))
    following = g.input("table").to("Gather", low.cast(INT) + 1)
    assert sites(g.model(nearest + (following - nearest) * (g.input("x") - low), 3)) == []
