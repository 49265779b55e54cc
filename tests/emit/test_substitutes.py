"""A target that lacks operators gets a right model without them, or a refusal with the way out."""

import random
import re

import numpy as np
import onnx
import pytest

import gsrewrite
from tests.support import (
    assert_gives,
    make_model,
    op_types,
    pyramids,
    run,
    sampler_inputs,
    sampler_model,
)
from tests.support.dialects import cached_case
from tests.support.models import OPTIONS
from tests.support.oracles import grid_sample
from tests.support.running import assert_matches
from tests.support.written import is_gather_free, operators


def for_integers(*names):
    return [f"{name}:{dtype}" for name in names for dtype in ("int32", "int64")]


OPERATORS = [
    *("Abs", "Cast", "Ceil", "Concat", "Div", "Expand", "Floor", "Gather", "Greater", "MatMul"),
    *("Max", "Min", "Pad", "Range", "ReduceSum", "Relu", "Slice", "Split", "Sub", "Where"),
]
TYPED = [f"{name}:int32" for name in ("Add", "Cast", "Concat", "Min", "Mul", "Reshape", "Split")]
SUBSTITUTES = ["Clip", "Conv", "GatherElements", "GatherND", "Less", "Round"]
# From the providers' operator lists. NNAPI has Clip only for two fixed ranges.
LACKING = {
    "Core ML": [
        *("Abs", "Equal", "Expand", "Floor", "GatherElements", "Greater", "Less", "Min", "Neg"),
        *("Pad", "Range", *for_integers("Add", "Clip", "Div", "Max", "Mul", "Sub")),
    ],
    "NNAPI": [
        *("Ceil", "Clip", "Equal", "Expand", "GatherElements", "GatherND", "Greater", "Less"),
        *("Range", "ReduceSum", "Round", "Tile", "Where"),
        *for_integers("Add", "Div", "Max", "Min", "Mul", "Sub"),
    ],
}
WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e38]


def drawn(rng, options):
    """A 4-D or 5-D sampler with few or many channels, at an old or a new opset."""
    sizes, points = rng.choice([((5, 7), (4, 6)), ((4, 5, 7), (2, 2, 6))])
    shape = (rng.choice([1, 2]), rng.choice([1, 3, 32]), *sizes)
    x, grid = sampler_inputs(shape, points, reach=2.5)
    return sampler_model(x, grid, *options, opset=rng.choice([11, 20])), x, grid


def assert_right_without(without, result, x, grid, options):
    """The first six points of each image are wild. ONNX Runtime fails on an index out of range."""
    assert not operators(result) & set(without)
    expected = grid_sample(x, grid, *options, np.float32 if options[0] == "nearest" else float)
    wild = grid.reshape(len(x), -1, grid.shape[-1]).copy()
    wild[0, :6, 0] = wild[-1, :6, -1] = WILD
    (actual,) = run(result, {"x": x, "grid": wild.reshape(grid.shape)})
    actual, expected = (each.reshape(*x.shape[:2], -1) for each in (actual, expected))
    np.testing.assert_allclose(actual[..., 6:], expected[..., 6:], 0, 1e-4)
    if not is_gather_free(result):
        assert np.isfinite(actual).all()
        assert options[1] != "zeros" or not actual[..., :6].any()


@pytest.mark.parametrize("name", OPERATORS + TYPED)
def test_any_one_operator_can_go(name):
    rng = random.Random(name)
    for options in (rng.choice(OPTIONS[start : start + 6]) for start in (0, 6, 12)):
        model, x, grid = drawn(rng, options)
        result = gsrewrite.rewrite(model, without=[name])
        assert_right_without([name], result, x, grid, options)
        assert name == "Cast" or not is_gather_free(result)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("provider", LACKING)
def test_all_that_a_provider_lacks_can_go(provider, options):
    model, x, grid = drawn(random.Random(f"{provider}{options}"), options)
    result = gsrewrite.rewrite(model, without=LACKING[provider])
    assert_right_without(LACKING[provider], result, x, grid, options)
    assert not is_gather_free(result)


@pytest.mark.parametrize("seed", range(16))
def test_random_subsets(seed):
    rng = random.Random(seed)
    without = rng.sample(OPERATORS + TYPED + SUBSTITUTES, rng.randint(2, 20))
    model, x, grid = drawn(rng, options := rng.choice(OPTIONS))
    try:
        result = gsrewrite.rewrite(model, without=without)
    except gsrewrite.RewriteError as error:
        remedies = remedies_in(error)
    else:
        assert_right_without(without, result, x, grid, options)
        remedies = [{entry.partition(":")[0] for entry in without[::2]}]  # more never does harm
    for remedy in remedies:
        fewer = [entry for entry in without if entry.partition(":")[0] not in remedy]
        assert_right_without(fewer, gsrewrite.rewrite(model, without=fewer), x, grid, options)


def remedies_in(error):
    """The sets of operators that a refusal says would do."""
    text = " ".join(str(error).split())
    if each := re.search(r"; (?:any one of )?([^;]*) would be enough", text):
        return [{entry.split()[0]} for entry in each[1].split(", ")]
    together = re.search(r"; it would take ([^;]*) together", text)
    return [{entry.split()[0] for entry in together[1].split(", ")}]


GATHERS = ["Gather", "GatherElements", "GatherND"]


@pytest.mark.parametrize(
    ("without", "remedies"),
    [
        (["Mul"], [{"Mul"}]),
        (GATHERS, [{name} for name in GATHERS]),
        (["Cast", *GATHERS], [{"Cast", "Gather"}]),
    ],
    ids=["one", "any one", "together"],
)
def test_a_refusal_says_what_would_be_enough(without, remedies):
    """The image is too large for the gather-free form."""
    model = sampler_model(*sampler_inputs((1, 3, 240, 320), (240, 320)))
    with pytest.raises(gsrewrite.RewriteError, match="--keep") as refusal:
        gsrewrite.rewrite(model, without=without)
    assert remedies_in(refusal.value) == remedies


def test_reflection_without_floor_or_cast_loses_no_precision():
    x, grid = sampler_inputs(reach=9)
    result = gsrewrite.rewrite(
        sampler_model(x, grid, "cubic", "reflection"), without=["Cast", "Floor"]
    )
    assert_matches(result, x, grid, "cubic", "reflection", False)


def test_the_report_says_when_only_finite_inputs_are_left(tmp_path):
    onnx.save(sampler_model(*sampler_inputs()), path := tmp_path / "model.onnx")
    for without, said in (["Cast"], True), (["Where"], False):
        (sampler,) = gsrewrite.rewrite_file(path, tmp_path / "out.onnx", without=without).samplers
        assert any("finite" in note for note in sampler.notes) == said


@pytest.mark.parametrize(
    "name",
    ["attention-nvidia-constant", "conv-standard", "corr-radius4", "roi-trt-max", "plugin-dcnv3"],
)
def test_other_operators_do_without_too(name):
    case, rng = cached_case(name), random.Random(name)
    for without in (*LACKING.values(), ["Gather"], rng.sample(OPERATORS[2:], 2)):
        result = gsrewrite.rewrite(case.model(), without=without)
        assert not operators(result) & set(without)
        assert_gives(result, case.feeds, case.expected)


@pytest.mark.parametrize("without", [*LACKING.values(), ["Gather"], ["Cast"], ["Slice", "Split"]])
def test_a_pattern_does_without_too(without):
    model, feeds = pyramids.plain()
    result = gsrewrite.rewrite(model, without=without)
    assert not operators(result) & set(without) and "GridSample" not in op_types(result)
    np.testing.assert_allclose(run(result, feeds)[0], run(model, feeds)[0], 1e-4, 1e-4)


def test_where_only_dynamic_sizes_need_an_operator_the_refusal_asks_for_static_ones():
    model = sampler_model(*sampler_inputs(), dynamic=(0, 2, 3))
    with pytest.raises(gsrewrite.RewriteError, match=r"(?s)Shape\s+would.*static\s+shapes"):
        gsrewrite.rewrite(model, without=["Shape"])


def test_a_size_that_onnx_infers_wrongly_is_measured_without_where():
    x, grid = sampler_inputs((1, 1, 5, 5))
    options = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    nodes = [
        onnx.helper.make_node("MaxPool", ["x"], ["pooled"], **options),
        onnx.helper.make_node("GridSample", ["pooled", "grid"], ["y"]),
    ]
    feeds = {"x": x, "grid": grid}
    model = make_model(nodes, feeds, {"y": (np.float32, (1, 1, 4, 6))}, opset=17)
    result = gsrewrite.rewrite(model, without=["Where"])
    assert "Where" not in op_types(result)
    np.testing.assert_allclose(run(result, feeds)[0], run(model, feeds)[0], 1e-4, 1e-4)
