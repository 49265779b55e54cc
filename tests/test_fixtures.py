"""Real PyTorch exports, rewritten, give the outputs that PyTorch gave."""

import re

import numpy as np
import onnx
import pytest

import gsrewrite
from tests.support import FIXTURES, assert_gives, build_engine, idioms, op_types
from tests.support.paths import load_fixture
from tests.support.recorded import stored
from tests.support.targets import MAIN_TARGETS

NAMES = (
    "attention_dynamo",
    "attention_legacy",
    "bev_shift",
    "flow_warp_fp16",
    "raft_lookup",
    "raft_lookup_height1",
    "tps_rectifier",
    "volume_warp",
)


def assert_as_pytorch(model, feeds, expected):
    tolerance = 2e-3 if expected.dtype == np.float16 else 1e-4
    assert_gives(model, feeds, expected, expected.dtype, tolerance)


def test_every_fixture_is_tested():
    assert sorted(path.stem for path in FIXTURES.glob("*.onnx")) == list(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_the_export_holds_a_sampler_and_gives_pytorchs_output(name):
    model, feeds, expected = load_fixture(name)
    assert "GridSample" in op_types(model)
    assert_as_pytorch(model, feeds, expected)


def test_a_recorded_export_needs_no_pytorch(monkeypatch):
    monkeypatch.setattr(idioms, "need", lambda _: pytest.fail("run python fixtures/record.py"))
    feeds = idioms.IDIOMS["lookup"].draw(5, 11, 13)
    assert_gives(idioms.export(idioms.lookup, feeds), feeds, idioms.answer(idioms.lookup, feeds))


def test_no_export_holds_a_stack_trace():
    files = {path.name: path.read_bytes() for path in FIXTURES.glob("*.onnx")}
    files |= {name: data.tobytes() for name, data in stored().items() if name.endswith(".onnx")}
    assert len(files) > len(NAMES)
    assert not [name for name in files if re.search(rb"\w\.py\b|site-packages", files[name])]


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("name", NAMES)
def test_the_rewrite_gives_pytorchs_output(name, target):
    model, feeds, expected = load_fixture(name)
    rewritten = gsrewrite.rewrite(model, target=target)
    onnx.checker.check_model(rewritten, full_check=True)
    assert "GridSample" not in op_types(rewritten)
    assert rewritten.opset_import == model.opset_import
    assert rewritten.graph.input == model.graph.input
    assert rewritten.graph.output == model.graph.output
    assert_as_pytorch(rewritten, feeds, expected)


@pytest.mark.parametrize("target", MAIN_TARGETS)
@pytest.mark.parametrize("rows", [[1], [2, 0, 1, 1, 0]], ids=["one", "five"])
def test_a_dynamic_batch_stays_dynamic(rows, target):
    model, feeds, expected = load_fixture("tps_rectifier")
    rewritten = gsrewrite.rewrite(model, target=target)
    assert_as_pytorch(rewritten, {"image": feeds["image"][rows]}, expected[rows])


@pytest.mark.parametrize("name", NAMES)
def test_tensorrt_builds_the_rewrite(name):
    model, _, _ = load_fixture(name)
    batches = {"image": [(batch, 1, 12, 32) for batch in (1, 2, 8)]}
    shapes = batches if name == "tps_rectifier" else None
    assert build_engine(gsrewrite.rewrite(model, target="tensorrt"), shapes)
