"""Past the stated limits a model is refused, or a fact is dropped, in little time and memory."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import gsrewrite
from gsrewrite import limits
from tests.support import make_model, op_types
from tests.test_scopes import COUNT, FEEDS, FLAG, IMAGE, call, function, graph, sampler

SECONDS, MEMORY = 30, 2**29  # of the processor, and beyond what the imports take


def _under_caps(work, *args):
    import resource

    caps = {resource.RLIMIT_CPU: int(time.process_time()) + SECONDS, resource.RLIMIT_CORE: 0}
    if (usage := Path("/proc/self/statm")).exists():
        caps[resource.RLIMIT_AS] = (
            int(usage.read_text().split()[0]) * resource.getpagesize() + MEMORY
        )
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
    return work(*args)


@pytest.fixture(scope="module")
def capped():
    """Call a function in another process, which dies if it passes the caps."""
    if os.name != "posix":
        pytest.skip("needs resource limits")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(_under_caps, *call).result()


def outcome(build, *args):
    """The operators after the rewrite, or the error."""
    try:
        return op_types(gsrewrite.rewrite(build(*args)))
    except gsrewrite.GsrewriteError as error:
        return f"{type(error).__name__}: {error}"


def model_of(nodes, inputs=(), **options):
    return make_model(nodes, {**FEEDS, **dict(inputs)}, {"y": (np.float32, None)}, **options)


def floats(**shapes):
    return {name: (np.float32, shape) for name, shape in shapes.items()}


def nested_calls(depth, width=1):
    functions = [function("F0", [sampler()])]
    for level in range(1, depth):
        calls = [call(f"F{level - 1}", "y" + "'" * i) for i in range(width)]
        functions.append(function(f"F{level}", calls))
    return model_of([call(f"F{depth - 1}")], functions=functions)


def nested_branches(depth):
    body = (model := model_of([], {"flag": FLAG})).graph
    for _ in range(depth):
        node = body.node.add(op_type="If", input=["flag"], output=["y"])
        body = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    body.node.add(op_type="GridSample", input=["x", "grid"], output=["y"])
    return model


def nested_loops(depth):
    """Each loop's state changes its shape, so each must be followed more than once."""
    inner = sampler(y="y0")
    for level in range(depth):
        inputs = {f"i{level}": COUNT, f"c{level}": FLAG, f"s{level}": IMAGE}
        body = graph([inner], inputs, {f"c{level}": FLAG, f"y{level}": IMAGE})
        inner = make_node("Loop", ["trips", "", "x"], [f"y{level + 1}"], body=body)
    return model_of([inner, make_node("Identity", inner.output, ["y"])], {"trips": COUNT})


def recursion(length):
    functions = [function(f"F{i}", [call(f"F{(i + 1) % length}")]) for i in range(length)]
    return model_of([call("F0")], functions=functions)


def cycle(length):
    ring = [make_node("Relu", [f"t{i}"], [f"t{(i + 1) % length}"]) for i in range(length)]
    return model_of([*ring, sampler("t0")])


def spatial_axes(count):
    return model_of([sampler()], floats(x=[2] * (count + 2), grid=[2] * (count + 1) + [count]))


def kernel(side):
    inputs = floats(x=[1, 1, side, side], w=[1, 1, side, side], offset=[1, 2 * side**2, 1, 1])
    return model_of([make_node("DeformConv", list(inputs), ["y"])], inputs, opset=19)


def radius(size):
    inputs = floats(volume=[1, 2, 3, 4], coords=[1, 1, 2, 3])
    node = make_node("CorrSampler", list(inputs), ["y"], domain="gsrewrite", radius=size)
    return model_of([node], inputs)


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
    return model_of([*start, *steps, sampler()], inputs, constants={"ones": [1, 1], "big": [3]})


def huge(op, *inputs):
    """A few bytes that describe an enormous tensor, or one of an enormous rank."""
    constants = {"sizes": [2**20, 2**20], "none": [0, 2**40], "zero": 0, "end": 2**40, "one": 1}
    nodes = [make_node(op, inputs, ["t"]), make_node("Shape", ["t"], ["s"]), sampler()]
    return model_of(nodes, {"long": (np.int64, [2**31])}, constants=constants, opset=20)


def vast(mode):
    inputs = floats(x=[2**17, 2**10, 2**15, 2**15], grid=[2**17, 2**15, 2**15, 2])
    return model_of([sampler(mode=mode)], inputs)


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
