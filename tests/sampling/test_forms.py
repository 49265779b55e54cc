"""Every form, with each of its parameters, is right, whichever target would choose it."""

from dataclasses import fields, replace

import numpy as np
import pytest

from gsrewrite.model.tensors import FLOAT32, INT64
from gsrewrite.passes import lower
from gsrewrite.sampling.forms import Gather, Ramps, Window
from tests.support import (
    assert_gives,
    op_types,
    pyramids,
    rewritten,
    run,
    sampler_inputs,
    sampler_model,
)
from tests.support.dialects import cached_case
from tests.support.models import OPTIONS
from tests.support.oracles import grid_sample
from tests.support.running import assert_matches
from tests.support.written import regions

ROWS, MARGIN = Gather(rows=True, weigh="rows"), Gather(outside="margin")
GATHERS = {
    "flat": Gather(),
    "flat, tiles": Gather(tiles=7),
    "rows as planes": Gather(rows=True),
    "rows, tiles": replace(ROWS, tiles=4),
    "matmul": replace(ROWS, weigh="matmul", outside="zero entry"),
    "zero entry": Gather(outside="zero entry", tiles=2),
    "by corner": replace(ROWS, by_corner=True, tiles=2),
    "by image": Gather(by_image=True),
    "groups": Gather(groups=2, tiles=4),
    "float32 indices": Gather(index_type=FLOAT32, float16=True),
    "int64 indices": replace(ROWS, index_type=INT64),
    "margin": MARGIN,
    "margin, rows": replace(MARGIN, rows=True, weigh="matmul", float16=True),
    "packed": replace(MARGIN, rows=True, packed=2, tiles=3),
    "packed along x": replace(MARGIN, rows=True, packed=1, weigh="matmul"),
}
WINDOWS = {
    "flat": Window(),
    "rows": Window(rows=True, outside="zero entry"),
    "tiles": Window(tiles=5, float16=True),
    "groups": Window(groups=3, index_type=FLOAT32),
}
RAMPS = [Ramps(masks=True), Ramps(reflect_by_clip=True, rank4_reshapes_only=True)]


@pytest.fixture
def written_as(monkeypatch):
    def rewrite(form, model, target="generic"):
        monkeypatch.setattr(lower, "candidates", lambda *_: [form])
        result = rewritten(model, target)
        assert all(str(form) in region["form"] for region in regions(result))
        return result

    return rewrite


def options_for(form):
    """A margin is of zeros, and only the corners of linear mode are packed or taken apart."""
    linear_only = form.packed or form.by_corner
    return [
        (mode, padding, aligned)
        for mode, padding, aligned in OPTIONS
        if (padding == "zeros" or form.outside == "mask")
        and (mode == "linear" or not linear_only)
        and (mode != "nearest" or form.weigh != "matmul")
    ]


@pytest.mark.parametrize("forms", [GATHERS.values(), WINDOWS.values(), RAMPS])
def test_these_tables_vary_every_parameter(forms):
    names = {each.name for form in forms for each in fields(form)}
    fixed = {name for name in names if len({getattr(form, name) for form in forms}) == 1}
    assert not fixed


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_is_right_and_contains_pixels_that_are_not_finite(name, written_as):
    form = GATHERS[name]
    choices = options_for(form)
    for turn, options in enumerate(choices[:: 1 if len(choices) < 7 else 5]):
        sizes, points = ((4, 5, 7), (3, 4, 6)) if turn % 3 == 1 else ((9, 11), (7, 10))
        x, grid = sampler_inputs((3, 1 if form.by_image else 3, *sizes), points, reach=1.8)
        x.flat[0], x.flat[-1] = np.nan, np.inf
        result = written_as(form, sampler_model(x, grid, *options, opset=20 if turn % 2 else 11))
        (actual,), expected = run(result, {"x": x, "grid": grid}), grid_sample(x, grid, *options)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(actual), finite)
        np.testing.assert_allclose(actual[finite], expected[finite], 0, 1e-4)


@pytest.mark.parametrize("name", [name for name, form in GATHERS.items() if form.groups == 1])
def test_a_gather_takes_dynamic_sizes_and_empty_tensors(name, written_as):
    form, options = GATHERS[name], ("linear", "zeros", False)
    x, grid = sampler_inputs((3, 1 if form.by_image else 3, 5, 7))
    for opset, dynamic in (20, (0, 2, 3, "points")), (11, (0,)):
        result = written_as(form, sampler_model(x, grid, opset=opset, dynamic=dynamic))
        for batch in (3, 1, 0):
            assert_matches(result, x[:batch], grid[:batch], *options)
        for rows in (1, 0) if "points" in dynamic else ():
            assert_matches(result, x[:, :, 1:, 2:], grid[:, :rows, :1], *options)


@pytest.mark.parametrize("name", [name for name, x in GATHERS.items() if x.outside != "mask"])
def test_a_gather_sums_the_terms_of_several_levels(name, written_as):
    case = cached_case("attention-nvidia-constant")
    assert_gives(written_as(GATHERS[name], case.model()), case.feeds, case.expected)


@pytest.mark.parametrize("target", ["generic", "tensorrt"], ids=["levels apart", "together"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_window(name, target, written_as):
    form = WINDOWS[name]
    model, feeds = pyramids.plain(channels=3, batch=2 if form.groups > 1 else "n")
    feeds["level1"].flat[0], feeds["level2"].flat[-1] = np.nan, np.nan
    (expected,), (actual,) = run(model, feeds), run(written_as(form, model, target), feeds)
    np.testing.assert_allclose(actual, expected, 0, 1e-4)


@pytest.mark.parametrize("form", RAMPS, ids=["plain", "for RKNN"])
@pytest.mark.parametrize("options", OPTIONS[::5], ids=str)
def test_ramps_keep_a_pixel_that_is_not_finite_within_its_image(options, form, written_as):
    for shape, points in ((3, 3, 5, 7), (4, 6)), ((3, 1, 1, 9), (1, 5)):
        x, grid = sampler_inputs(shape, points, reach=3)
        result = written_as(form, sampler_model(x, grid, *options), "npu")
        assert "Gather" not in op_types(result)
        x[1].flat[:2] = np.nan, np.inf
        (actual,) = run(result, {"x": x, "grid": grid})
        np.testing.assert_allclose(actual[::2], grid_sample(x[::2], grid[::2], *options), 0, 1e-4)
