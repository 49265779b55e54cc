"""A NaN or Inf pixel reaches only the outputs that read it."""

import numpy as np
import pytest

import gsrewrite
from tests.support import pyramids, rewritten, run
from tests.support.dialects import cached_case
from tests.support.dialects.case import Draw
from tests.support.dialects.roi_align import CASES as ROI_CASES
from tests.support.dialects.roi_align import LOOPS
from tests.support.oracles import correlation_lookup
from tests.support.paths import load_fixture
from tests.support.targets import WIDER_TARGETS
from tests.support.written import is_gather_free

IMAGES = {"x", "value", "volume", "feat", "data", "image", "map0", "map1", "map2"}
GATHERS = ["Gather", "GatherElements", "GatherND"]
NAMES = [
    *(f"roi-{name}" for name in ROI_CASES),
    *("attention-nvidia", "attention-nvidia-constant", "attention-one-level"),
    *("conv-standard", "conv-defaults", "conv-depthwise", "conv-joint", "plugin-bev"),
    *("plugin-dcnv3", "plugin-dcnv4", "plugin-resampler", "plugin-rotate", "plugin-sparse4d"),
]


def assert_contained(result, feeds, expected, images):
    """The outputs that read a pixel are those that a huge finite number there would move.

    A weight of 0 hides that number, but not a NaN. The first and the last pixel are where an index
    outside is clamped to.
    """

    def with_ends(value):
        changed = {name: feeds[name].copy() for name in images}
        for x in changed.values():
            x.flat[0] = x.flat[-1] = value
        return run(result, feeds | changed)[0]

    readers = abs(with_ends(1e20) - expected) > 1
    assert images and readers.mean() < 0.7
    for value in (np.nan, np.inf):
        np.testing.assert_allclose(with_ends(value)[~readers], expected[~readers], 0, 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_each_operator(name):
    case = cached_case(name)
    for target in ("generic", WIDER_TARGETS[1 + NAMES.index(name) % 3]):
        result = rewritten(case.model(), target)
        assert_contained(result, case.feeds, case.expected, IMAGES & case.feeds.keys())


def test_a_correlation_lookup():
    """Off the whole numbers, at which a neighbour is read with the weight 0."""
    case = cached_case("corr-radius4")
    feeds = case.feeds | {"coords": case.feeds["coords"] + 0.25}
    expected = correlation_lookup(feeds["volume"], feeds["coords"], 4)
    assert_contained(rewritten(case.model()), feeds, expected, {"volume"})


@pytest.mark.parametrize("name", ["max", "rotated", "multi-max"])
def test_boxes_that_are_pooled_in_a_loop(name):
    case = LOOPS[name](Draw())
    expected = case.expected.astype(np.float32)
    assert_contained(rewritten(case.model()), case.feeds, expected, IMAGES & case.feeds.keys())


@pytest.mark.parametrize("target", [*WIDER_TARGETS, "tflite"])
def test_an_attention_block_fused_or_not(target):
    model, feeds, expected = load_fixture("attention_legacy")
    assert_contained(rewritten(model, target), feeds, expected, {"memory"})


@pytest.mark.parametrize("target", WIDER_TARGETS)
@pytest.mark.parametrize("sizes", [(12, 16), (1, 16)], ids=["flow", "stereo"])
def test_windows_and_pyramids(sizes, target):
    model, feeds = pyramids.plain(sizes)
    feeds["centres"][0, 0, 0], feeds["centres"][-1, -1, -1] = (-1.3, -0.6), (15.7, sizes[0] - 0.2)
    levels = {name for name in feeds if name.startswith("level")}
    assert_contained(rewritten(model, target), feeds, run(model, feeds)[0], levels)


@pytest.mark.parametrize("name", ["attention-nvidia-constant", "conv-standard", "plugin-dcnv3"])
def test_the_gather_free_form_keeps_it_from_other_images(name):
    case = cached_case(name)
    result, (image,) = gsrewrite.rewrite(case.model(), target="npu"), IMAGES & case.feeds.keys()
    x = case.feeds[image].copy()
    x[0] = np.nan
    assert is_gather_free(result) and len(x) > 1
    np.testing.assert_allclose(
        run(result, case.feeds | {image: x})[0][1:], case.expected[1:], 0, 1e-4
    )


@pytest.mark.parametrize("name", ["mmcv", "multi", "mmcv-max", "rotated"])
@pytest.mark.parametrize(("target", "without"), [("generic", GATHERS), ("rknn", [])])
def test_a_box_without_gather_sees_only_its_own_image(name, target, without):
    case = cached_case(f"roi-{name}")
    result = gsrewrite.rewrite(case.model(), target=target, without=without)
    spoilt = {name: case.feeds[name].copy() for name in IMAGES & case.feeds.keys()}
    for x in spoilt.values():
        x[0] = np.nan
    others = case.feeds["rois"][:, 0] != 0
    assert others.any() and not {node.op_type for node in result.graph.node} & {*GATHERS}
    np.testing.assert_allclose(
        run(result, case.feeds | spoilt)[0][others], case.expected[others], 0, 1e-4
    )
