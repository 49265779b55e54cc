"""Custom samplers, rewritten and run on ONNX Runtime, against independent answers."""

import importlib

import numpy as np
import pytest
from onnx import helper

import gsrewrite
from tests.support import (
    NEWEST_OPSET,
    assert_gives,
    build_engine,
    make_model,
    newest_opset_that_runs,
    op_types,
    rewritten,
)
from tests.support.dialects import CASES, ONE_OF_EACH, cached_case
from tests.support.dialects.case import Draw
from tests.support.independent import torch_affine, torch_sample
from tests.support.models import in_turn
from tests.support.targets import TWO_TARGETS, WIDER_TARGETS

OPSETS = (11, 13, 18, "newest")


def check_case(name, target, opset, dynamic):
    cases = [cached_case(name), cached_case(name, 1)] if dynamic else [cached_case(name)]
    opset = newest_opset_that_runs() if opset == "newest" else opset
    model = rewritten(cases[0].model(opset, cases[-1]), target)
    for each in cases:
        assert_gives(model, each.feeds, each.expected)


@pytest.mark.parametrize(("name", "target", "opset"), in_turn(CASES, WIDER_TARGETS, OPSETS))
def test_every_node_at_static_shapes(name, target, opset):
    check_case(name, target, opset, dynamic=False)


# Plain GridSample under another name is tried with dynamic shapes by its own tests.
DYNAMIC = [name for name in CASES if not name.startswith("grid") or "bevformer" in name]


@pytest.mark.parametrize(("name", "opset", "target"), in_turn(DYNAMIC, OPSETS, WIDER_TARGETS))
def test_every_node_at_dynamic_shapes(name, opset, target):
    check_case(name, target, opset, dynamic=True)


STATIC_SIZES = [name for name in CASES if not name.startswith("affine")]


@pytest.mark.parametrize(
    ("name", "opset", "target"), in_turn(STATIC_SIZES[::3], (9, 10), TWO_TARGETS)
)
def test_opsets_9_and_10_at_static_shapes(name, opset, target):
    check_case(name, target, opset, dynamic=False)


@pytest.mark.parametrize(
    "name",
    [
        *("roi-trt-max", "roi-mmcv", "roi-multi-rotated", "plugin-dcnv3-hollow", "plugin-dcnv4"),
        *("plugin-bev-fed", "plugin-rotate-nearest", "plugin-sparse4d", "plugin-resampler"),
    ],
)
def test_the_gate_holds_each_replacement_to_its_reference(name):
    case = cached_case(name)
    model = case.model(other=cached_case(name, 1))
    result = gsrewrite.verify(model, rewritten(model), inputs=case.feeds)
    assert (result.diagnosis, [each.kind for each in result.comparisons]) == (
        "",
        ["sampler", "output"],
    )


@pytest.mark.parametrize(("opset", "name"), in_turn(range(11, NEWEST_OPSET + 1), ONE_OF_EACH))
def test_the_result_is_valid_at_every_opset(opset, name):
    result = rewritten(cached_case(name).model(opset, cached_case(name, 1)))
    assert result.opset_import[0].version == opset


HALVES = [*ONE_OF_EACH, "grid-bevformer-2d", "affine-2d", "attention-nvidia", "conv-standard"]


@pytest.mark.parametrize(("name", "target"), in_turn(HALVES, WIDER_TARGETS))
def test_float16(name, target):
    half = cached_case(name, 0, np.float16)
    model = rewritten(half.model(), target)
    assert_gives(model, half.feeds, half.expected, np.float16, atol=4e-3)


@pytest.mark.parametrize(
    ("name", "target"),
    in_turn(
        [
            "grid-microsoft",
            "conv-standard",
            "corr-radius4",
            "plugin-dcnv3",
            "roi-rotated",
            "roi-trt",
        ],
        WIDER_TARGETS,
    ),
)
def test_inputs_of_unknown_types(name, target):
    """All but the first come from custom nodes, of whose results nothing is known."""
    case = cached_case(name)
    model, (_, *hidden) = case.model(), case.feeds
    sources = [helper.make_node("Odd", [x], [f"{x}!"], domain="other") for x in hidden]
    nodes = [*sources, case.node(**{x: f"{x}!" for x in hidden})]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.add(domain="other", version=1)
    result = gsrewrite.rewrite(model, target=target)
    for node in result.graph.node:
        if node.op_type == "Odd":
            node.op_type, node.domain = "Identity", ""
    assert_gives(result, case.feeds, case.expected)


@pytest.mark.parametrize("name", ["grid-aten", "affine-aten-2d", "conv-torchvision"])
def test_options_may_come_from_constant_nodes(name):
    model = cached_case(name).model()
    constants = [
        helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in model.graph.initializer
    ]
    nodes = [*constants, *model.graph.node]
    model.graph.CopyFrom(helper.make_graph(nodes, "test", model.graph.input, model.graph.output))
    result = rewritten(model)
    assert_gives(result, cached_case(name).feeds, cached_case(name).expected)
    # OpenCV rejects a boolean constant, even one that nothing reads.
    for each in (result, rewritten(cached_case(name).model())):
        stored = [*each.graph.initializer, *(a.t for n in each.graph.node for a in n.attribute)]
        assert helper.TensorProto.BOOL not in {tensor.data_type for tensor in stored}


@pytest.mark.parametrize(("target", "dynamic"), in_turn(WIDER_TARGETS, (True, False)))
def test_a_chain_of_custom_nodes(target, dynamic):
    """Convolution, a spatial transformer sized by its result, then a lookup: no shapes stored."""
    conv, draw = cached_case("conv-mmcv-modulated"), Draw()
    batch, channels, height, _ = conv.expected.shape
    theta, coords = draw.uniform((batch, 2, 3)), draw.uniform((batch, 1, channels, height), 0, 0)
    nodes = [
        conv.node("features"),
        helper.make_node("Shape", ["features"], ["size"]),
        helper.make_node("AffineGrid", ["theta", "size"], ["grid"], domain="gsrewrite"),
        helper.make_node("grid_sampler", ["features", "grid"], ["moved"], domain="mmdeploy"),
        helper.make_node("Relu", ["moved"], ["positive"]),
        helper.make_node("GridSampler", ["positive", "grid"], ["volume"], paddingmode=1),
        helper.make_node("CorrSampler", ["volume", "coords"], ["y"], domain="gsrewrite", radius=0),
    ]
    grid = torch_affine(theta, conv.expected.shape, False)
    volume = torch_sample(np.maximum(torch_sample(conv.expected, grid), 0), grid, padding=1)
    expected = volume[:, None, :, :, 3]

    feeds = conv.feeds | {"theta": theta, "coords": coords + 3}
    inputs = {
        name: (value.dtype, ["n", *value.shape[1:]] if dynamic else value.shape)
        for name, value in feeds.items()
    }
    outputs = {"y": (np.float32, [None] * 4)}
    model = make_model(nodes, inputs, outputs, opset=13, constants={"w": conv.inputs["w"]})
    assert_gives(rewritten(model, target), feeds, expected)


@pytest.mark.parametrize(
    ("name", "attributes", "op_type"),
    [
        ("grid-mmdeploy-5d", {}, "Unrelated"),
        ("grid-microsoft", {}, "Gelu"),
        ("grid-fallback", {"operator": "erfinv"}, "ATen"),
    ],
)
def test_a_domain_stays_while_another_node_needs_it(name, attributes, op_type):
    model = cached_case(name).model()
    domain = model.graph.node[0].domain
    other = helper.make_node(op_type, ["y"], ["z"], "other", domain=domain, **attributes)
    model.graph.node.append(other)
    model.graph.output[0].name = "z"
    result = gsrewrite.rewrite(model)
    assert [node for node in result.graph.node if node.domain] == [other]
    assert result.opset_import == model.opset_import


@pytest.mark.parametrize("target", TWO_TARGETS)
@pytest.mark.parametrize("op_type", ["GridSample", "AffineGrid", "DeformConv", "RoiAlign"])
def test_onnxs_backend_cases(op_type, target):
    # Importing the module records its cases: the package ships no data.
    registry = importlib.import_module("onnx.backend.test.case.node")
    importlib.import_module(f"{registry.__name__}.{op_type.lower()}")
    found = [each for each in registry._NodeTestCases if op_types(each.model) == {op_type}]
    assert len(found) >= 3
    for each in found:
        model = rewritten(each.model, target)
        if op_types(model) == {"RoiAlign"}:  # it stays, and ONNX Runtime knows it by its old opset
            model.opset_import[0].version = 16
        for inputs, (expected,) in each.data_sets:
            feeds = {info.name: value for info, value in zip(model.graph.input, inputs)}
            assert_gives(model, feeds, expected)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_tensorrt_builds_only_the_rewrite(name, dynamic):
    model = cached_case(name).model(20)
    shapes = {}
    if dynamic:
        for info in [*model.graph.input, *model.graph.output]:
            info.type.tensor_type.shape.dim[0].dim_param = "batch"
        for key, value in cached_case(name).feeds.items():
            shapes[key] = [(batch, *value.shape[1:]) for batch in (1, 2, 4)]
    assert not build_engine(model, shapes)
    assert build_engine(rewritten(model, "tensorrt"), shapes)
