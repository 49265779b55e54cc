"""Which nodes ONNX Runtime's CUDA provider has a kernel for. Read, not run.

Source: docs/OperatorKernels.md of microsoft/onnxruntime at commit 008eeb9. Only the operators and
types that a lowering might use are listed.
"""

import onnx
from onnx import TensorProto

FLOATS = {TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
INDICES = {TensorProto.INT32, TensorProto.INT64}
NUMBERS = FLOATS | INDICES
ANY = NUMBERS | {TensorProto.BOOL, TensorProto.BFLOAT16, TensorProto.UINT8, TensorProto.INT8}

# Operator: {its version in the standard: the types of its data input}. A kernel serves the versions
# that it names and no later one.
KERNELS = {
    **{op: {7: NUMBERS, 13: NUMBERS, 14: NUMBERS} for op in ("Add", "Sub", "Mul", "Div")},
    **{op: {6: FLOATS, 13: FLOATS} for op in ("Floor", "Ceil")},
    **{op: {6: NUMBERS, 13: NUMBERS} for op in ("Abs", "Neg")},
    **{op: {9: NUMBERS, 13: NUMBERS} for op in ("Greater", "Less")},
    **{op: {8: FLOATS, 12: NUMBERS, 13: NUMBERS} for op in ("Min", "Max")},
    **{op: {11: ANY, 13: ANY} for op in ("Concat", "Gather", "GatherElements", "Slice")},
    **{op: {11: ANY, 13: ANY} for op in ("Squeeze", "Unsqueeze")},
    "Cast": {9: ANY - {TensorProto.BFLOAT16}, 13: ANY, 19: ANY},
    "Conv": {11: FLOATS},
    "Equal": {11: NUMBERS, 13: NUMBERS},
    "Expand": {8: ANY, 13: ANY},
    "Identity": dict.fromkeys((1, 13, 14, 16, 19), ANY),
    "MatMul": {9: FLOATS, 13: FLOATS},
    "Pad": dict.fromkeys((11, 13, 18), FLOATS),
    "Range": {11: NUMBERS - {TensorProto.FLOAT16}},
    "ReduceSum": {11: NUMBERS, 13: NUMBERS},
    "Relu": dict.fromkeys((6, 13, 14), FLOATS),
    "Reshape": dict.fromkeys((5, 13, 14, 19), ANY),
    "Round": {11: FLOATS},
    "Shape": dict.fromkeys((1, 13, 15, 19), ANY),
    "Split": dict.fromkeys((11, 13, 18), ANY),
    "Sum": {8: FLOATS, 13: FLOATS},
    "ThresholdedRelu": {10: FLOATS},
    "Transpose": {1: ANY, 13: ANY},
    "Where": dict.fromkeys((9, 16), NUMBERS | {TensorProto.UINT8}),
}
# The source has no version 21 of these, and no model can do without them.
UNAVOIDABLE = {(op, 21) for op in ("Cast", "Identity", "Reshape", "Shape", "Transpose")}


def without_kernel(model, named=""):
    """The (operator, version, type) of each node that the list would put on the CPU."""
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    found = set()
    for node in graph.node:
        if node.op_type != "Constant" and named in node.name:
            version = onnx.defs.get_schema(node.op_type, opset).since_version
            dtype = types[node.input[node.op_type == "Where"]]
            listed = dtype in KERNELS.get(node.op_type, {}).get(version, ())
            if not listed and (node.op_type, version) not in UNAVOIDABLE:
                found.add((node.op_type, version, TensorProto.DataType.Name(dtype)))
    return found
