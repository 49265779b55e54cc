"""Past the stated limits a model is refused, or a fact is dropped, in little time and memory."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from gsrewrite import limits
from tests.support import op_types
from tests.support.models import ANY, FLAG, model_of, sampler
from tests.support.scopes import call, function, nested_loops

open_ended = partial(model_of, outputs={"y": ANY})


def outcome(build, *args):
    """The operators after the rewrite, or the error."""
    try:
        return op_types(gsrewrite.rewrite(build(*args)))
    except gsrewrite.GsrewriteError as error:
        return f"{type(error).__name__}: {error}"


def floats(**shapes):
    return {name: (np.float32, shape) for name, shape in shapes.items()}


def nested_calls(depth, width=1):
    functions = [function("F0", [sampler()])]
    for level in range(1, depth):
        calls = [call(f"F{level - 1}", "y" + "'" * i) for i in range(width)]
        functions.append(function(f"F{level}", calls))
    return open_ended(call(f"F{depth - 1}"), functions=functions)


def nested_branches(depth):
    body = (model := open_ended(inputs={"flag": FLAG})).graph
    for _ in range(depth):
        node = body.node.add(op_type="If", input=["flag"], output=["y"])
        body = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    body.node.add(op_type="GridSample", input=["x", "grid"], output=["y"])
    return model


def recursion(length):
    functions = [function(f"F{i}", [call(f"F{(i + 1) % length}")]) for i in range(length)]
    return open_ended(call("F0"), functions=functions)


def cycle(length):
    ring = [make_node("Relu", [f"t{i}"], [f"t{(i + 1) % length}"]) for i in range(length)]
    return open_ended(*ring, sampler("t0"))


def spatial_axes(count):
    return open_ended(
        sampler(), inputs=floats(x=[2] * (count + 2), grid=[2] * (count + 1) + [count])
    )


def kernel(side):
    inputs = floats(x=[1, 1, side, side], w=[1, 1, side, side], offset=[1, 2 * side**2, 1, 1])
    return open_ended(make_node("DeformConv", list(inputs), ["y"]), inputs=inputs, opset=19)


def radius(size):
    inputs = floats(volume=[1, 2, 3, 4], coords=[1, 1, 2, 3])
    node = make_node("CorrSampler", list(inputs), ["y"], domain="gsrewrite", radius=size)
    return open_ended(node, inputs=inputs)


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ((nested_calls, limits.NESTING + 1), f"nest over {limits.NESTING} deep"),
        ((nested_calls, 3000), f"nest over {limits.NESTING} deep"),
        ((nested_calls, 40, 2), f"over {limits.INLINED_NODES:,} nodes"),
        ((nested_branches, 2000), f"nest over {limits.NESTING} deep"),
        ((nested_loops, 25), "too many loops"),
        ((recursion, 1), "calls itself"),
        ((recursion, 3000), "calls itself"),
        ((cycle, 1), "cycle"),
        ((cycle, 5000), "cycle"),
        ((spatial_axes, limits.SPATIAL_AXES + 1), f"to {limits.SPATIAL_AXES + 2} axes"),
        ((kernel, 30_000), f"to {limits.KERNEL_TAPS}"),
        ((radius, 2**40), f"to {limits.RADIUS}"),
    ],
    ids=lambda each: f"{each[0].__name__}{each[1:]}" if isinstance(each, tuple) else "",
)
def test_past_a_limit(capped, case, error):
    assert error in capped(outcome, *case)


def repeated(op, first):
    """A tensor is combined with itself again and again, beside a sampler."""
    start = [make_node("Shape", ["open"], ["sizes"]), make_node("Identity", [first], ["t0"])]
    options = {"axis": 0} if op == "Concat" else {}
    steps = [make_node(op, [f"t{i}"] * 2, [f"t{i + 1}"], **options) for i in range(80)]
    inputs = {"open": (np.int64, ["n", "m"])}
    return open_ended(
        *start, *steps, sampler(), inputs=inputs, constants={"ones": [1, 1], "big": [3]}
    )


def huge(op, *inputs):
    """A few bytes that describe an enormous tensor, or one of an enormous rank."""
    constants = {"sizes": [2**20, 2**20], "none": [0, 2**40], "zero": 0, "end": 2**40, "one": 1}
    nodes = [make_node(op, inputs, ["t"]), make_node("Shape", ["t"], ["s"]), sampler()]
    return open_ended(*nodes, inputs={"long": (np.int64, [2**31])}, constants=constants, opset=20)


def vast(mode):
    inputs = floats(x=[2**17, 2**10, 2**15, 2**15], grid=[2**17, 2**15, 2**15, 2])
    return open_ended(sampler(mode=mode), inputs=inputs)


@pytest.mark.parametrize(
    "case",
    [
        (nested_calls, limits.NESTING),
        (nested_calls, 8, 2),
        (nested_loops, 5),
        (spatial_axes, limits.SPATIAL_AXES),
        (kernel, 64),
        (radius, limits.RADIUS),
        (repeated, "Concat", "ones"),
        (repeated, "Mul", "big"),
        (repeated, "Mul", "sizes"),
        (repeated, "Gather", "open"),
        (huge, "ConstantOfShape", "sizes"),
        (huge, "ConstantOfShape", "none"),
        (huge, "ConstantOfShape", "long"),
        (huge, "Expand", "one", "sizes"),
        (huge, "Expand", "one", "long"),
        (huge, "Reshape", "x", "long"),
        (huge, "Range", "zero", "end", "one"),
        (vast, "bicubic"),
    ],
    ids=lambda case: f"{case[0].__name__}{case[1:]}",
)
def test_within_the_limits(capped, case):
    result = capped(outcome, *case)
    assert isinstance(result, set), result
    assert not result & {"GridSample", "DeformConv", "CorrSampler"}


def test_a_file_nested_deeper_than_protobuf_reads(tmp_path):
    (tmp_path / "in.onnx").write_bytes(nested_branches(40).SerializeToString())
    with pytest.raises(gsrewrite.InputError, match=r"nested deeper|damaged"):
        gsrewrite.check(tmp_path / "in.onnx")
