"""A hand-written sampler is replaced, kept, checked and verified like any other."""

import numpy as np
import onnx
import pytest
from onnx import helper

import gsrewrite
from tests.support import assert_gives, by_hand, op_types, rewritten, run, sampler_model
from tests.support.by_hand import Graph, Spelling
from tests.support.models import GRID, X
from tests.support.oracles import grid_sample

IMAGE, VOLUME = ((2, 3, 6, 8), (4, 5)), ((2, 3, 4, 6, 5), (3, 2, 4))
OTHER_SIZES = {IMAGE: ((3, 1, 9, 1), (2, 7)), VOLUME: ((1, 2, 3, 2, 7), (1, 5, 2))}
SPELLINGS = [
    (Spelling(), IMAGE),
    (Spelling("padded", "stacked", "pixels", planes=True), IMAGE),
    (Spelling("masked", "GatherND", "pixels", channels_last=True), IMAGE),
    (Spelling("clamped", "Gather", "aligned", planes=True, channels_last=True), IMAGE),
    (Spelling("clamped", "GatherElements", "aligned"), VOLUME),
    (Spelling("masked", "Gather", "pixels", planes=True), VOLUME),
]
NEAR_MISS = Spelling("clamped", fault="weights after the clamp")


def model_of(how, sizes=IMAGE, **options):
    return by_hand.model(how, by_hand.inputs(how, *sizes)[0], **options)


def assert_samples(model, how, sizes=IMAGE):
    feeds, x, grid = by_hand.inputs(how, *sizes)
    expected = grid_sample(x, grid, "linear", how.padding, how.units == "aligned")
    assert_gives(model, feeds, np.moveaxis(expected, 1, -1) if how.channels_last else expected)


def leftovers(model):
    """The original's gathers of pixels, and its Floors."""
    nodes = (node for node in model.graph.node if "/gsrewrite/" not in node.name)
    return {node.op_type for node in nodes} & {"Floor", "GatherElements", "GatherND"}


@pytest.fixture
def rewrite(tmp_path):
    def to_model_and_samplers(model, **options):
        onnx.save(model, path := tmp_path / "model.onnx")
        samplers = gsrewrite.rewrite_file(path, path, **options).samplers
        return onnx.load(path), samplers

    return to_model_and_samplers


@pytest.mark.parametrize("how, sizes", SPELLINGS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_it_is_replaced(how, sizes, dynamic):
    result = rewritten(model_of(how, sizes, dynamic=dynamic))
    assert not leftovers(result)
    assert_samples(result, how, OTHER_SIZES[sizes] if dynamic else sizes)


@pytest.mark.parametrize("how, sizes", SPELLINGS)
def test_keep_native_makes_it_one_grid_sample(how, sizes):
    model = model_of(how, sizes, opset=20)
    result = gsrewrite.rewrite(model, target="onnxruntime", keep_native=True)
    assert [node.op_type for node in result.graph.node].count("GridSample") == 1
    assert "Floor" not in op_types(result)
    assert_samples(result, how, sizes)


def test_it_joins_deformable_attention(rewrite):
    model, feeds = by_hand.mmcv_decoder(((6, 8), (3, 4)), queries=9, heads=2)
    result, samplers = rewrite(model, target="onnxruntime")
    assert [sampler.action for sampler in samplers] == ["fused"] * 2
    assert not leftovers(result)
    assert_gives(result, feeds, run(model, feeds)[0])


def test_it_joins_a_warp():
    model, feeds = by_hand.mmcv_warp(12, 16)
    result = rewritten(model)
    assert all("/gsrewrite/" in node.name for node in result.graph.node)
    assert_gives(result, feeds, run(model, feeds)[0])


def test_the_points_of_all_images_may_share_an_axis():
    how = Spelling("clamped")
    feeds, x, grid = by_hand.inputs(how, points=(1, 5))
    g = Graph(feeds | {"grid": grid.reshape(-1, 2)}, dynamic=True)
    planes = [g.input("grid").to("Gather", k, axis=1) for k in range(2)]
    y = by_hand.sample(g, g.input("image"), planes, g.sizes(g.input("image"), x.shape), [-1], how)
    result = rewritten(g.model(y, 3))
    assert not leftovers(result)
    assert_gives(result, g.feeds, grid_sample(x, grid, "linear", "border", False)[:, :, 0])


def test_one_may_read_the_result_of_another():
    how = Spelling("clamped")
    g = Graph(by_hand.inputs(how, (2, 3, 4, 5))[0])
    planes, y = [g.input("grid").to("Gather", k, axis=3) for k in range(2)], g.input("image")
    for _ in range(2):
        y = by_hand.sample(g, y, planes, (2, 3, 4, 5), (4, 5), how)
    result = rewritten(model := g.model(y, 4))
    assert not leftovers(result)
    assert_gives(result, g.feeds, run(model, g.feeds)[0])


def test_keep_leaves_it():
    model = model_of(Spelling())
    (sampler,) = gsrewrite.check(model, target="rknn").samplers
    assert gsrewrite.rewrite(model, target="rknn", keep=[sampler.name]) == model
    assert gsrewrite.check(model, target="rknn", keep=[sampler.name]).ok


def test_a_near_miss_stays_and_the_report_says_why(rewrite):
    result, (sampler,) = rewrite(model := model_of(NEAR_MISS), target="rknn")
    assert (result, sampler.action) == (model, "kept")
    assert "differs within a pixel of the edge" in sampler.notes[0]


@pytest.mark.parametrize("how", [Spelling(), NEAR_MISS])
@pytest.mark.parametrize(
    "options, verdict",
    [
        ({"target": "onnxruntime"}, "runs"),
        ({"target": "rknn"}, "cpu"),
        ({"target": "npu"}, "unproven"),
        ({"target": "onnxruntime", "without": ["Where:int64"]}, "rejected"),
    ],
)
def test_check_fails_it_only_where_its_operators_do_not_run(how, options, verdict):
    report = gsrewrite.check(model_of(how), **options)
    (sampler,) = report.samplers
    assert sampler.kind.startswith("hand-written")
    assert (sampler.op, sampler.native, report.ok) == ("GatherElements", verdict, verdict == "runs")


def test_one_that_cannot_be_rebuilt_is_an_error_only_if_its_operators_do_not_run(rewrite):
    model = model_of(Spelling(gather="Gather"), dynamic=True)
    result, (sampler,) = rewrite(model, target="opencv")
    assert (result, sampler.action) == (model, "kept")
    assert "static shapes" in sampler.notes[0]
    with pytest.raises(gsrewrite.RewriteError, match="static shapes"):
        gsrewrite.rewrite(model_of(Spelling(), dynamic=True), target="opencv")


@pytest.mark.parametrize("target", ["generic", "onnxruntime", "opencv", "tflite"])
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("lost", ["names", "record", "both"])
def test_a_replacement_is_never_lifted(target, padding, lost):
    model = gsrewrite.rewrite(sampler_model(X, GRID, padding=padding), target=target)
    for number, node in enumerate(model.graph.node if lost != "record" else ()):
        node.name = f"node{number}"
    if lost != "names":
        model.ClearField("metadata_props")
    assert gsrewrite.check(model, target=target).samplers == ()


def test_the_record_alone_exempts_a_region():
    model = model_of(Spelling())
    regions = '[{"scope": "", "inputs": ["image", "grid"], "output": "y"}, {"inputs": 3}]'
    helper.set_model_props(model, {"gsrewrite.regions": regions})
    assert gsrewrite.rewrite(model) == model


def test_the_same_input_gives_the_same_bytes():
    model = model_of(SPELLINGS[2][0], dynamic=True)
    assert len({gsrewrite.rewrite(model).SerializeToString() for _ in range(2)}) == 1


def test_verify_holds_the_replacement_against_the_original_nodes():
    result = rewritten(model := model_of(Spelling()))
    verification = gsrewrite.verify(model, result)
    assert verification.passed
    assert "original nodes" in {each.against for each in verification.comparisons}
    assert not gsrewrite.verify(model_of(Spelling(fault="short bound")), result).passed
