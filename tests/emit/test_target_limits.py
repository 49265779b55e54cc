"""The new nodes keep to a target's rank, to static shapes, and to the NPUs' operator lists."""

import random

import numpy as np
import pytest
from onnx import numpy_helper

import gsrewrite
from tests.support import (
    MODES,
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
from tests.support.running import assert_matches
from tests.support.written import highest_rank, operators, tensors

VOLUME = (2, 3, 4, 5, 7), (3, 4, 6)
PLUGINS = [
    *("attention-nvidia-constant", "attention-one-level", "conv-standard", "conv-pointwise"),
    *("corr-radius4", "plugin-bev", "plugin-dcnv3", "roi-mmcv", "roi-trt-max"),
]
FLOAT_ARITHMETIC_ONLY = {f"{op}:int{n}" for op in ("Add", "Mul", "Max", "Sub") for n in (32, 64)}
LACKING = {
    "coreml": FLOAT_ARITHMETIC_ONLY | {"Abs", "Expand", "Floor", "Greater", "Min", "Neg", "Range"},
    "nnapi": FLOAT_ARITHMETIC_ONLY | {"Ceil", "Clip", "Greater", "ReduceSum", "Round", "Where"},
    "directml": set(),
    "npu": {"Cast", "Gather", "GatherElements", "GatherND", "Where"},
}
RANKS = {"coreml": 5, "nnapi": 4}


@pytest.fixture
def described(tmp_path):
    def target(text):
        (path := tmp_path / "mine.toml").write_text(text)
        return path

    return target


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("options", OPTIONS[::3], ids=str)
def test_max_rank(options, rank, described):
    channels = random.Random(f"{options}{rank}").choice([1, 3, 32])
    for sizes, points in ((5, 7), (4, 6)), ((4, 5, 7), (3, 4, 6)):
        x, grid = sampler_inputs((2, channels, *sizes), points)
        result = rewritten(sampler_model(x, grid, *options), described(f"max_rank = {rank}"))
        assert highest_rank(result) <= rank
        assert_matches(result, x, grid, *options)


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("name", PLUGINS)
def test_max_rank_of_other_operators(name, rank, described):
    case = cached_case(name)
    result = rewritten(case.model(), described(f"max_rank = {rank}"))
    assert highest_rank(result) <= rank
    assert_gives(result, case.feeds, case.expected)


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("base", ["generic", "tensorrt"])
def test_max_rank_of_a_pattern(base, rank, described):
    model, feeds = pyramids.plain(channels=4)
    result = rewritten(model, described(f'base = "{base}"\nmax_rank = {rank}'))
    assert highest_rank(result) <= rank
    assert_gives(result, feeds, run(model, feeds)[0])


@pytest.mark.parametrize("without", ["Cast", "MatMul", "Concat"])
def test_a_substitute_keeps_to_the_rank_too(without, described):
    case = cached_case("conv-standard")
    result = rewritten(case.model(), described(f'max_rank = 3\nwithout = ["{without}"]'))
    assert highest_rank(result) <= 3 and without not in op_types(result)
    assert_gives(result, case.feeds, case.expected)


@pytest.mark.parametrize(
    ("text", "dynamic", "words"),
    [
        ("max_rank = 2", (), r"at\s+most\s+2;\s+raise\s+max_rank"),
        ("max_rank = 3", (0,), r"at\s+most\s+3;\s+export\s+with\s+static\s+shapes"),
        ("static_shapes = true", (0,), r"export\s+with\s+static\s+shapes"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(text, dynamic, words, described):
    model = sampler_model(*sampler_inputs(), dynamic=dynamic)
    with pytest.raises(gsrewrite.RewriteError, match=words):
        gsrewrite.rewrite(model, target=described(text))


@pytest.mark.parametrize("target", ["coreml", "nnapi", "npu", "rknn", "qnn", "ncnn", "opencv"])
def test_sizes_that_are_known_only_at_run_time_are_refused(target):
    """A dynamic batch, a size that is an input, and the sizes of levels as an input."""
    models = [cached_case(name).model(11) for name in ("affine-2d", "attention-nvidia")]
    for model in [
        sampler_model(*sampler_inputs(), dynamic=(0,)),
        *models[: 2 - (target == "opencv")],
    ]:
        with pytest.raises(gsrewrite.RewriteError, match=r"export\s+with\s+static\s+shapes"):
            gsrewrite.rewrite(model, target=target)


def assert_fits(result, target):
    assert not operators(result) & LACKING[target]
    assert highest_rank(result) <= RANKS.get(target, 8)


@pytest.mark.parametrize("options", OPTIONS[::2], ids=str)
@pytest.mark.parametrize("target", LACKING)
def test_targets_from_operator_lists(target, options):
    x, grid = sampler_inputs(*VOLUME, reach=2.5)
    result = rewritten(sampler_model(x, grid, *options), target)
    assert_fits(result, target)
    assert_matches(result, x, grid, *options)


@pytest.mark.parametrize("name", ["attention-nvidia-constant", "conv-standard", "roi-mmcv-max"])
@pytest.mark.parametrize("target", LACKING)
def test_they_take_other_operators(target, name):
    case = cached_case(name)
    result = rewritten(case.model(), target)
    assert_fits(result, target)
    assert_gives(result, case.feeds, case.expected)


@pytest.mark.parametrize("mode", MODES)
def test_npu_has_floats_only_and_conv_weights_that_survive_a_per_channel_quantizer(mode):
    result = rewritten(sampler_model(*sampler_inputs(), mode, "border"), "npu")
    known, stored = tensors(result), {x.name: x for x in result.graph.initializer}
    computed = [name for x in result.graph.node if x.op_type != "Constant" for name in x.output]
    assert {known[name][0] for name in computed} == {"float32"}
    convs = [node for node in result.graph.node if node.op_type == "Conv"]
    assert convs
    for conv in convs:
        assert set(conv.input[1:]) <= stored.keys()
        weights = numpy_helper.to_array(stored[conv.input[1]])
        assert np.abs(weights).max((1, 2, 3)).all()


def test_npu_refuses_past_its_bound_with_the_way_out():
    model = sampler_model(*sampler_inputs((1, 3, 240, 320), (240, 320)))
    with pytest.raises(gsrewrite.RewriteError, match=r"(?s)past\s+its\s+bound.*smaller.*--keep"):
        gsrewrite.rewrite(model, target="npu")
