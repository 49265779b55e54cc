"""`check --load` lists each operator that the runtime rejects or leaves on the CPU."""

import sys

import numpy as np
import pytest
from onnx.helper import make_node

import gsrewrite
from tests.support import need
from tests.support.files import save_with_weights, weighted
from tests.support.models import ANY, X, model_of, sampler
from tests.support.verifying import rejecting

PLAIN = model_of(sampler(y="s"), make_node("Tanh", "s", "t", "a"), make_node("Tanh", "t", "y", "b"))


def listed(report):
    return {(each.op, each.verdict, each.nodes) for each in report.load.blockers}


def test_a_model_that_loads():
    report = gsrewrite.check(PLAIN, target="onnxruntime", load=True)
    assert (report.ok, report.load.ran[:12], report.load.blockers) == (True, "ONNX Runtime", ())
    assert gsrewrite.check(PLAIN, target="onnxruntime").load is None


def test_each_rejected_operator_is_listed_with_the_runtimes_error():
    """ONNX Runtime has no float64 Conv, and stops at the first node that it lacks."""
    model = model_of(
        make_node("Conv", "xw", "a", "single"),
        make_node("Cast", "x", "d", to=11),
        make_node("Conv", "dv", "b", "double"),
        make_node("First", "a", "c", "first", domain="my"),
        make_node("Second", "c", "e", "second", domain="my"),
        make_node("Relu", "e", "y"),
        inputs={"x": (X.dtype, ["n", 3, 5, 7])},
        outputs={"y": ANY, "b": (np.float64, None)},
        constants={"w": np.ones((99, 3, 1, 1), X.dtype), "v": np.ones((99, 3, 1, 1))},
    )
    report = gsrewrite.check(model, target="onnxruntime", load=True)
    assert gsrewrite.check(model, target="onnxruntime").ok and not report.ok
    names = {"Conv": "double", "my::First": "first", "my::Second": "second"}
    assert listed(report) == {(op, "rejected", (name,)) for op, name in names.items()}
    assert all(each.op.rpartition(":")[2] in each.reason for each in report.load.blockers)
    assert not gsrewrite.check(model, target="onnxruntime", load=True, keep=["first"]).ok
    assert gsrewrite.check(model, target="onnxruntime", load=True, keep=list(names.values())).ok


@pytest.mark.parametrize(("op", "count"), [("Mul", 3), ("If", 1)])
def test_nodes_in_bodies_and_with_external_weights(op, count, fake_runtime, tmp_path):
    fake_runtime("openvino", rejecting(op))
    path = save_with_weights(weighted(), tmp_path / "in.onnx")
    (blocker,) = gsrewrite.check(path, target="openvino", load=True).load.blockers
    assert (blocker.op, len(blocker.nodes), blocker.reason) == (op, count, f"no kernel for {op}")


def test_a_node_of_unknown_types_is_only_suspected(fake_runtime):
    fake_runtime("openvino", rejecting("Mine", "Tanh"))
    model = model_of(make_node("Mine", "x", "m", domain="my"), make_node("Tanh", "m", "y"))
    report = gsrewrite.check(model, target="openvino", load=True)
    assert listed(report) == {("my::Mine", "rejected", ("m",)), ("Tanh", "unproven", ("y",))}


def test_an_operator_on_the_cpu_fails(fake_runtime):
    fake_runtime("openvino", on_cpu=("Tanh",), version="2025.1")
    report = gsrewrite.check(PLAIN, target="openvino@2026.5", load=True)
    assert (report.ok, listed(report)) == (False, {("Tanh", "cpu", ("a", "b"))})
    assert "version 2025.1 is installed" in report.notes[-1]


def test_without_the_runtime_the_package_is_named(fake_runtime, monkeypatch):
    fake_runtime("cuda", fell_back=True, device_error="pip install onnxruntime-gpu")
    monkeypatch.setitem(sys.modules, "openvino", None)
    for target, package in {"openvino": "openvino", "cuda": "onnxruntime-gpu"}.items():
        with pytest.raises(gsrewrite.InputError, match=f"install {package}"):
            gsrewrite.check(PLAIN, target=target, load=True)


def test_made_up_sizes_that_the_model_does_not_take_are_not_held_against_it():
    need("tensorrt_rtx")
    model = model_of(
        make_node("Flatten", "x", "f"),
        make_node("TopK", "fk", "yi"),
        inputs={"x": (X.dtype, [1, 1, "h", 2])},
        constants={"k": np.array([300])},
    )
    assert gsrewrite.check(model, target="tensorrt-rtx", load=True).ok


def test_on_openvino():
    need("openvino")
    square = {"q": np.eye(3, dtype=np.float32)}
    outputs = {"y": ANY, "d": ANY}
    model = model_of(*PLAIN.graph.node, make_node("Det", "q", "d"), inputs=square, outputs=outputs)
    assert listed(gsrewrite.check(model, target="openvino", load=True)) == {
        ("Det", "rejected", ("d",))
    }
