"""The standard RoiAlign: who keeps it, each opset's meaning, data-dependent counts, no boxes."""

import numpy as np
import onnx_graphsurgeon as gs
import pytest
from onnx import helper

import gsrewrite
from tests.support import assert_gives, make_model, op_types, rewritten, run
from tests.support.dialects.case import Draw
from tests.support.dialects.roi_align import CASES, LOOPS, standard
from tests.support.models import in_turn
from tests.support.targets import TWO_TARGETS

STANDARD = {
    "adaptive": standard(),
    "fixed": standard(sampling_ratio=2),
    "max": standard(mode="max", sampling_ratio=2),
}


@pytest.mark.parametrize("name", STANDARD)
def test_it_is_replaced_only_where_it_is_not_known_to_run(name):
    case = STANDARD[name](Draw())
    model = case.model()
    assert gsrewrite.rewrite(model, target="onnxruntime") == model
    assert gsrewrite.check(model, target="onnxruntime").ok
    for target in ("generic", "opencv", "tensorrt-rtx"):
        assert not gsrewrite.check(model, target=target).ok
        result = rewritten(model, target)
        assert "RoiAlign" not in op_types(result)
        assert_gives(result, case.feeds, case.expected)


def test_version_10_never_moves_by_half_a_pixel():
    case = standard(False)(Draw())
    del case.attributes["coordinate_transformation_mode"]
    assert_gives(rewritten(case.model(10)), case.feeds, case.expected)
    with pytest.raises(AssertionError):
        assert_gives(rewritten(case.model(16)), case.feeds, case.expected)


@pytest.mark.parametrize(("name", "dynamic"), in_turn(LOOPS, (True, False)))
def test_the_count_is_taken_at_run_time(name, dynamic):
    cases = [LOOPS[name](Draw(variant)) for variant in range(1 + dynamic)]
    model = cases[0].model(other=cases[-1])
    result = rewritten(model)
    for case in cases:
        assert_gives(result, case.feeds, case.expected.astype(np.float32))
    assert gsrewrite.verify(model, result, inputs=cases[0].feeds).passed


def test_a_target_without_loops_refuses_the_node_and_says_why():
    with pytest.raises(gsrewrite.RewriteError, match="fixed sampling_ratio"):
        gsrewrite.rewrite(LOOPS["max"](Draw()).model(), target="opencv")


@pytest.mark.parametrize(("opset", "target"), list(zip((11, 17), TWO_TARGETS)))
@pytest.mark.parametrize("make", [CASES["trt"], CASES["trt-max"], CASES["multi"], LOOPS["rotated"]])
def test_no_boxes(make, opset, target):
    case = make(Draw())
    feeds = {k: v[:0] if k in ("rois", "indices") else v for k, v in case.feeds.items()}
    model = rewritten(case.model(opset, make(Draw(1))), target)
    assert_gives(model, feeds, case.expected[:0])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_boxes_of_whole_bins_and_boxes_far_larger_than_the_map(mode):
    """ceil(14 / 7) is 2, and a sample may lie exactly on the cut-off."""
    rois = [(0, 0, 14, 21), (1, 2, 8, 9), (-1.5, -1.5, 12.5, 12.5), (-300, -200, 400, 90)]
    x = np.random.default_rng(0).uniform(-1, 1, (1, 2, 11, 12)).astype(np.float32)
    feeds = {"x": x, "rois": np.float32(rois), "indices": np.zeros(4, np.int64)}
    options = {"mode": mode, "coordinate_transformation_mode": "output_half_pixel"}
    node = helper.make_node(
        "RoiAlign", list(feeds), ["y"], output_height=7, output_width=7, **options
    )
    model = make_model([node], feeds, {"y": (np.float32, (4, 2, 7, 7))})
    assert_gives(rewritten(model), feeds, run(model, feeds)[0])


def test_made_up_inputs_pick_an_image_that_is_there():
    inputs = {
        "x": (np.float32, [1, 2, 5, 6]),
        "rois": (np.float32, [3, 4]),
        "indices": (np.int64, [3]),
    }
    node = helper.make_node("RoiAlign", list(inputs), ["y"], sampling_ratio=2)
    model = make_model([node], inputs, {"y": (np.float32, [3, 2, 1, 1])})
    assert gsrewrite.verify(model, rewritten(model)).diagnosis == ""


@pytest.mark.parametrize("name", ["max", "rotated"])
def test_a_graphsurgeon_graph_takes_the_loop(name):
    case = LOOPS[name](Draw())
    graph = gsrewrite.rewrite(gs.import_onnx(case.model()))
    model = gs.export_onnx(graph.cleanup().toposort())
    model.ir_version = 9
    assert "Loop" in op_types(model)
    assert_gives(model, case.feeds, case.expected)
